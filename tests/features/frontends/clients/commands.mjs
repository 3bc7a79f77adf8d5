// Lets a test drive a client: one JSON command a line on stdin, and one answer a line on stdout.
// Commands run side by side, so a test can look at the client while a stream is open.

import { createInterface } from "node:readline";

export const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));

export function serveCommands(commands) {
  const lines = createInterface({ input: process.stdin });
  lines.on("close", () => process.exit());
  lines.on("line", async (line) => {
    const { id, name, args } = JSON.parse(line);
    try {
      console.log(JSON.stringify({ id, value: (await commands[name](...args)) ?? null }));
    } catch (error) {
      console.log(JSON.stringify({ id, error: error.stack ?? String(error) }));
    }
  });
}
