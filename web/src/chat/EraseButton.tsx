import { Eraser } from "lucide-preact";
import { useState } from "preact/hooks";
import { team } from "../api/team";
import { wakePollers } from "../lib/poller";
import { type Erasable, erasableIn } from "../log/erasure";
import type { Turn } from "../log/model";
import { IconButton } from "../ui/Button";
import type { FieldReader } from "../ui/Form";
import { FormDialog } from "../ui/Form";
import { useThread } from "./context";

export const ERASE_WARNING =
  "Its content goes for good, also from forks and summaries, and a turn at work is stopped. " +
  "Where someone repeated it, it stays. Treat a secret as leaked all the same.";

export function EraseButton({ turn }: { turn: Turn }) {
  const thread = useThread();
  const [choices, setChoices] = useState<Erasable[]>();
  const open = () => setChoices(erasableIn(thread.feed.events.value, turn));

  async function erase(field: FieldReader) {
    if (!field("seq")) return;
    await team.eraseEvent(thread.id, Number(field("seq")), { owner: thread.owner });
    wakePollers();
  }

  return (
    <>
      <IconButton icon={Eraser} label="Erase content" onClick={open} />
      {choices && (
        <FormDialog title="Erase content" submit="Erase" danger onSubmit={erase} onClose={() => setChoices(undefined)}>
          <fieldset class="checklist" aria-label="What to erase">
            {choices.map(({ seq, label, excerpt }) => (
              <label key={seq}>
                <input type="radio" name="seq" value={seq} required />
                <span class="nav-text">
                  <span>{label}</span>
                  {excerpt && <small>{excerpt}</small>}
                </span>
              </label>
            ))}
            {!choices.length && <p class="hint">Nothing is left to erase in this turn.</p>}
          </fieldset>
          <p>{ERASE_WARNING}</p>
        </FormDialog>
      )}
    </>
  );
}
