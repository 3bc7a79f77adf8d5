import { useState } from "preact/hooks";
import { api } from "../api";
import type { ThreadRef } from "../api/types";
import { Button } from "./Button";
import { useAction } from "./hooks";
import { ErrorNotice } from "./Notice";

type Truncatable = { artifact_id?: string | null };

/** Content that may have been truncated to fit its event, and the control that loads the rest from its artifact. */
export function useFullContent<T extends Truncatable>(thread: ThreadRef, content: T) {
  return useFullContentFrom(content, (artifactId) => api.artifact<Partial<T>>(thread, artifactId));
}

export function useFullContentFrom<T extends Truncatable>(
  content: T,
  fetchRest: (artifactId: string) => Promise<Partial<T>>,
) {
  const [fetched, setFetched] = useState<Record<string, Partial<T>>>({});
  const action = useAction();
  const rest = fetched[content.artifact_id ?? ""];
  const artifactId = rest ? undefined : content.artifact_id;

  async function load() {
    if (artifactId) setFetched({ [artifactId]: await fetchRest(artifactId) });
  }

  const showAll = artifactId && (
    <div class="show-all">
      <span>This was cut to fit.</span>
      <Button kind="link" aria-disabled={action.isBusy} onClick={() => action.run(load)}>
        Show all
      </Button>
      <ErrorNotice error={action.error} />
    </div>
  );
  return { full: { ...content, ...rest }, showAll, load };
}

/** A message's text or, if that was truncated, a function that fetches all of it. */
export function fullText(thread: ThreadRef, { text, artifact_id }: { text: string; artifact_id?: string }) {
  if (!artifact_id) return text;
  return async () => (await api.artifact<{ text: string }>(thread, artifact_id)).text;
}
