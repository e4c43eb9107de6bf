// Sends a page's chat requests to a loopback server whose answers the test writes piece by piece. It makes the
// streams that the demo model does not: slow, broken and hostile ones.
import { on, once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

/** @import { ServerResponse } from "node:http" */
/** @import { AddressInfo } from "node:net" */
/** @import { TestContext } from "node:test" */
/** @import { Page } from "playwright-core" */

class Exchange {
  /**
   * @param {any} body of the request
   * @param {ServerResponse} response
   */
  constructor(body, response) {
    this.body = body;
    this.response = response;
    this.closed = once(response, "close");
    response.setHeader("Content-Type", "text/event-stream");
  }

  /** @param {object} chunk */
  send(chunk) {
    this.response.write(`data: ${JSON.stringify(chunk)}\n\n`);
  }

  /** @param {object} delta */
  sendDelta(delta) {
    this.send({ choices: [{ index: 0, delta }] });
  }

  /**
   * @param {number} index
   * @param {string} name
   * @param {string} argumentText
   */
  sendCall(index, name, argumentText) {
    this.sendDelta({ tool_calls: [{ index, id: `call${index}`, type: "function", function: { name } }] });
    this.sendDelta({ tool_calls: [{ index, function: { arguments: argumentText } }] });
  }

  finish(reason = "stop") {
    this.send({ choices: [{ index: 0, delta: {}, finish_reason: reason }] });
    this.response.end("data: [DONE]\n\n");
  }
}

/**
 * Returns a function that waits for the page's next request.
 * @param {TestContext} test
 * @param {Page} page
 */
export async function scriptReplies(test, page) {
  const server = createServer();
  const requests = on(server, "request");
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}/`;
  await page.route("**/v1/chat/completions", (route) => route.continue({ url }));
  test.after(() => {
    server.close();
    server.closeAllConnections();
  });
  return async () => {
    const [request, response] = (await requests.next()).value;
    return new Exchange(await json(request), response);
  };
}
