"""What clients send besides the user's words: system messages, tool definitions and tool results."""

import json
from collections.abc import Mapping
from random import Random

from demo import phrases, prompt, values

WEATHER_TOOL, CALCULATOR_TOOL = "get_weather", "calculator"
PARAMETERS = {WEATHER_TOOL: "city", CALCULATOR_TOOL: "expression"}
DESCRIPTIONS = {
    WEATHER_TOOL: [
        "{Get|Gets|Returns|Look up|Fetch} {the |the current |current |}weather{| for a city| in a given city}{.|}"
    ],
    CALCULATOR_TOOL: [
        "{Evaluate|Evaluates|Calculate|Compute} {an arithmetic|a math|a mathematical|an} expression{.|}",
        "{A simple calculator|Do arithmetic|Perform a calculation and return the result}{.|}",
    ],
    "city": [
        "{The city|City|The city name|City name|Name of the city}{||, e.g. Paris|, e.g. San Francisco| to look up}"
    ],
    "expression": ["{The|An arithmetic|A math} expression{|| to evaluate|, e.g. 2 + 2|, such as 12 * 7}"],
}
OTHER_TOOLS = ["search", "read_file", "write_file", "bash", "get_time", "get_WORD", "send_email", "WORD", "WORD_WORD"]
WEATHER_TEXTS = [
    "{SKY, DEGREES|DEGREES, SKY|DEGREES and SKY|SKY and DEGREES|SKY DEGREES|DEGREES SKY}{||.}",
    "{It is|It's|Currently} {DEGREES and SKY|SKY and DEGREES|SKY, DEGREES}{| in CITY}{|.}",
    "{CITY:|Weather in CITY:|The weather in CITY is} {SKY, DEGREES|DEGREES, SKY|DEGREES and SKY|SKY and DEGREES}{|.}",
    "{Temperature: DEGREES, Conditions: SKY|SKY with a temperature of DEGREES}",
]
UNITS = ["°C", "°C", "°C", "C", " C", " °C", "°F", "F", " F", " degrees", " degrees Celsius"]
ERRORS = ["{Error|error|ERROR}: {not found|division by zero|timeout|invalid input|unknown city|WORD WORD}"]


def shuffled(rng: Random, members: Mapping[str, object], chance: float) -> dict[str, object]:
    items = list(members.items())
    if rng.random() < chance:
        rng.shuffle(items)
    return dict(items)


def description(rng: Random, subject: str) -> str:
    if subject in DESCRIPTIONS and rng.random() < 0.85:
        return values.sentence(rng, DESCRIPTIONS[subject])
    return values.word_salad(rng, 10)


def tool_definition(rng: Random, name: str) -> prompt.Tool:
    parameter = PARAMETERS.get(name) or values.word(rng)
    member = {"type": "string"}
    if rng.random() < 0.5:
        member["description"] = description(rng, parameter)
    if rng.random() < 0.15:
        member["title"] = parameter.capitalize()
    properties = {parameter: shuffled(rng, member, 0.3)}
    if name == WEATHER_TOOL and rng.random() < 0.15:
        properties["unit"] = {"type": "string", "enum": ["celsius", "fahrenheit"]}
    schema: dict[str, object] = {"type": "object", "properties": properties}
    if rng.random() < 0.85:
        schema["required"] = [parameter]
    if rng.random() < 0.25:
        schema["additionalProperties"] = False
    if rng.random() < 0.08:
        schema["$schema"] = "http://json-schema.org/draft-07/schema#"
    tool: dict[str, object] = {"name": name}
    if rng.random() < 0.9:
        tool["description"] = description(rng, name)
    tool["parameters"] = shuffled(rng, schema, 0.3)
    if rng.random() < 0.15:
        tool["strict"] = rng.random() < 0.5
    return shuffled(rng, tool, 0.25)


def system_message(rng: Random) -> str:
    if rng.random() < 0.4:
        return prompt.DEFAULT_SYSTEM
    sentences = [
        values.sentence(rng, phrases.SYSTEM) if rng.random() < 0.75 else values.word_salad(rng, 20) + "."
        for _ in range(rng.choice([1, 1, 2, 2, 3, 5, 9]))
    ]
    return rng.choice("  \n").join(sentences)


def random_setup(rng: Random) -> prompt.Setup:
    choices: list[list[str]] = [[], [WEATHER_TOOL], [CALCULATOR_TOOL], [WEATHER_TOOL, CALCULATOR_TOOL]]
    names = rng.choices(choices, weights=[20, 17, 15, 48])[0]
    if rng.random() < 0.15:
        names += [values.sentence(rng, OTHER_TOOLS) for _ in range(rng.randint(1, 2))]
    rng.shuffle(names)
    tools = [tool_definition(rng, name) for name in names]
    return prompt.Setup(system_message(rng), tools, rng.choice(list(prompt.THINKING_MODES)))


def as_json(rng: Random, members: Mapping[str, object]) -> str:
    separators = rng.choice([(", ", ": "), (", ", ": "), (",", ":")])
    return json.dumps(shuffled(rng, members, 0.3), separators=separators, ensure_ascii=False)


def weather_result(rng: Random, city: str, temperature: str, sky: str) -> str:
    with_unit = temperature + rng.choice(UNITS)
    if rng.random() < 0.45:
        text = values.sentence(rng, WEATHER_TEXTS)
        return text.replace("DEGREES", with_unit).replace("SKY", sky).replace("CITY", city)
    members: dict[str, object] = {}
    if rng.random() < 0.4:
        members[rng.choice(["city", "city", "location"])] = city
    temperature_key = rng.choice(["temperature", "temperature", "temp", "temp_c", "temperature_c"])
    members[temperature_key] = json.loads(temperature) if rng.random() < 0.75 else with_unit
    if rng.random() < 0.2:
        members["unit"] = rng.choice(["C", "F", "celsius", "fahrenheit"])
    members[rng.choice(["condition", "condition", "conditions", "weather", "sky", "description", "forecast"])] = sky
    if rng.random() < 0.15:
        members[rng.choice(["humidity", "wind"])] = rng.randrange(100)
    return as_json(rng, members)


def calculator_result(rng: Random, expression: str, result: str) -> str:
    kind = rng.random()
    if kind < 0.5:
        return result
    if kind < 0.65:
        return rng.choice(["Result: ", "The result is ", f"{expression} = "]) + result
    members: dict[str, object] = {"expression": expression} if rng.random() < 0.25 else {}
    members[rng.choice(["result", "result", "value", "answer"])] = json.loads(result) if kind < 0.95 else result
    return as_json(rng, members)


def error_result(rng: Random) -> str:
    text = values.sentence(rng, ERRORS)
    return text if rng.random() < 0.6 else as_json(rng, {"error": text.partition(": ")[2]})
