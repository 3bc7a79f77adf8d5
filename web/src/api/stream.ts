import { createParser } from "eventsource-parser";
import { parseResponse } from "../lib/json";
import type { Delta, LogEvent } from "./events";
import { address, path } from "./http";
import { givingWay } from "./lanes";
import type { ThreadRef } from "./resources";

/** The server speaks at least every 15 seconds, so a longer silence is a dead connection. */
const SILENCE_MS = 35_000;

interface Listener {
  onEvent(event: LogEvent): void;
  onDelta(delta: Delta): void;
}

/** Reads one connection until it is aborted or breaks. Neither is an error: the caller resumes from its cursor. */
export async function readStream(thread: ThreadRef, after: number, stream: AbortController, listener: Listener) {
  const parser = createParser({
    onEvent({ id, event, data }) {
      if (id) listener.onEvent(parseResponse(data));
      else if (event === "text_delta" || event === "reasoning_delta") listener.onDelta(JSON.parse(data));
    },
  });
  const watch = () => setTimeout(() => stream.abort(), SILENCE_MS);
  let watchdog = watch();

  await givingWay(stream, async () => {
    const url = address(path`threads/${thread.id}/stream`, { after, owner: thread.owner });
    const response = await fetch(url, { signal: stream.signal, cache: "no-store" }).catch(() => undefined);
    const reader = response?.ok ? response.body?.pipeThrough(new TextDecoderStream()).getReader() : undefined;
    while (reader) {
      const chunk = await reader.read().catch(() => undefined);
      if (!chunk || chunk.done || stream.signal.aborted) return;
      clearTimeout(watchdog);
      watchdog = watch();
      parser.feed(chunk.value);
    }
  }).finally(() => {
    clearTimeout(watchdog);
    stream.abort();
  });
}
