import { BookMarked, Trash2 } from "lucide-preact";
import { api } from "../api";
import type { Memory } from "../api/resources";
import { formatTime } from "../lib/format";
import { may } from "../state/account";
import { IconButton } from "../ui/Button";
import { DecisionGuard } from "../ui/DecisionGuard";
import { ErrorNotice } from "../ui/Notice";
import { Empty, Loaded } from "../ui/Placeholder";
import { useAction } from "../ui/useAction";
import { useResource } from "../ui/useResource";

export function MemoriesPage() {
  const list = useResource(api.memories);
  return (
    <>
      <p class="lead">What agents have noted about you, to use in later chats.</p>
      <Loaded from={list}>
        {({ memories }) =>
          memories.length ? (
            <ul class="rows">
              {memories.map((memory) => (
                <MemoryRow key={memory.memory_id} memory={memory} onChange={list.reload} />
              ))}
            </ul>
          ) : (
            <Empty icon={BookMarked} title="Nothing is remembered">
              Ask an agent that has the memory tools to remember something.
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}

function MemoryRow({ memory, onChange }: { memory: Memory; onChange: () => void }) {
  const action = useAction();
  const forget = () => action.run(() => api.forget(memory.memory_id).then(onChange));
  return (
    <li>
      <DecisionGuard>
        <div class="row-text">
          <div class="verbatim">{memory.text}</div>
          <p>
            {memory.kind} · {formatTime(memory.created_at)}
          </p>
          <ErrorNotice error={action.error} />
        </div>
        {may("chat") && <IconButton icon={Trash2} label="Forget" onClick={forget} />}
      </DecisionGuard>
    </li>
  );
}
