// Runs `emtri serve` with the demo model on a free loopback port.
import { spawn } from "node:child_process";
import { once } from "node:events";

/** @param {string[]} options */
export async function startServer(...options) {
  const program = process.env.EMTRI_PROGRAM;
  if (!program) throw new Error("Set EMTRI_PROGRAM to the absolute path of the emtri program.");
  const child = spawn(program, ["serve", "--port", "0", "--threads", "1", "--temp", "0", ...options], {
    env: { ...process.env, EMTRI_API_KEY: undefined, LLAMA_API_KEY: undefined, LLAMA_ARG_API_KEY_FILE: undefined },
    stdio: ["ignore", "ignore", "pipe"],
  });
  const closed = once(child, "close");
  let log = "";
  const failure = () => new Error(`The server ended with ${child.exitCode ?? child.signalCode}:\n${log}`);

  /** @type {string} */
  const url = await new Promise((resolve, reject) => {
    closed.then(() => reject(failure()), reject);
    child.stderr.on("data", (text) => {
      log += text;
      const ready = /listening on (http:\/\/[\d.:]+).*ready: /s.exec(log);
      if (ready) resolve(ready[1]);
    });
  });
  return {
    url,
    /** Fails if the server has crashed or a sanitizer has found something. */
    async stop() {
      child.kill("SIGTERM");
      await closed;
      if (child.exitCode !== 0) throw failure();
    },
  };
}
