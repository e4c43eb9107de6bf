"""What the reciting model can say, and requests for it in each dialect."""

from reciter import Reciter

TAG = "]<]minimax[>["
REASONING = "Let me think."
SPACED_REASONING = "\nI need two tools.\n"
ANSWER = "Hello, wörld \U0001f600 and <b>you</b>!"
PATCH = '*** Begin Patch\n+say("hi")\n*** End Patch\n'
CITY = ' Pâris "Nord" '
LONG_INTEGER = 2**70
WEATHER = {"city": CITY, "days": [LONG_INTEGER, 0.1]}


def element(name, text):
    return f"{TAG}<{name}>{text}{TAG}</{name}>"


def invoke(name):
    return f'{TAG}<invoke name="{name}">'


OPEN_CALLS, END_CALL, CLOSE_CALLS = f"{TAG}<tool_call>\n", f"{TAG}</invoke>\n", f"{TAG}</tool_call>"
SCRIPTS = {
    "answer": [
        *("<mm:think>", "Let", " me", " think.", "</mm:think>"),
        *("Hello", ",", " wörld ", b"\xf0\x9f", b"\x98\x80", " and", " <b>you</b>", "!"),
    ],
    "calls": [
        *("<mm:think>", SPACED_REASONING, "</mm:think>", "Looking.", OPEN_CALLS),
        *(invoke("ping"), END_CALL, invoke("weather"), f"{TAG}<city>", CITY, f"{TAG}</city>", f"{TAG}<days>"),
        *(element("item", LONG_INTEGER), element("item", 0.1), f"{TAG}</days>", END_CALL, CLOSE_CALLS),
    ],
    "patch": ["</mm:think>", OPEN_CALLS, invoke("files__patch"), f"{TAG}<input>", PATCH, f"{TAG}</input>", END_CALL],
    "rubbish": ["</mm:think>", b"\xff\xc3", "\0", OPEN_CALLS, invoke("a\0\\").encode() + b"\xfe", f"{TAG}</x>", TAG],
}
RECITER = Reciter(SCRIPTS)
# Output limits that fall inside a call's first value.
INSIDE_CITY = SCRIPTS["calls"].index(CITY) + 1
INSIDE_PATCH = SCRIPTS["patch"].index(PATCH) + 1

WEATHER_SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "array", "items": {"type": "number"}}},
}
CHAT, COMPLETIONS, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"
CONVERSATION_PATHS = [CHAT, RESPONSES, MESSAGES]
PATHS = [*CONVERSATION_PATHS, COMPLETIONS]


def user(text):
    return {"role": "user", "content": text}


def request_for(path, text="Hi", **members):
    if path == RESPONSES:
        return {"input": text} | members
    return ({"prompt": text} if "completion" in path and path != CHAT else {"messages": [user(text)]}) | members


def reciting(path, script, **members):
    function = {"name": "weather", "parameters": WEATHER_SCHEMA}
    tools = {
        CHAT: [{"type": "function", "function": function}],
        RESPONSES: [
            {"type": "function"} | function,
            {"type": "namespace", "name": "files", "tools": [{"type": "custom", "name": "patch"}]},
        ],
        MESSAGES: [{"name": "weather", "input_schema": WEATHER_SCHEMA}],
    }
    return request_for(path, tools=tools.get(path), **RECITER.choose(script)) | members
