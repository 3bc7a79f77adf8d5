/** Attaches files to the message that is being written. */

import { LoaderCircle, Paperclip, X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import { AttachmentChip } from "../chat/Attachments";
import { useThread } from "../chat/context";
import { server } from "../state/session";
import { IconButton } from "../ui/Button";
import { Notice } from "../ui/Notice";

const KIND_NAMES = { image: "images", pdf: "PDFs", text: "text files", other: "other files" };

/** The files of the message being written: attached, uploading or refused. */
export function Uploads() {
  const { composer } = useThread();
  const attachments = composer.attachments.value;
  const uploading = composer.uploads.value.filter(({ error }) => !error);
  const refused = composer.uploads.value.filter(({ error }) => error);
  const removeButton = (name: string, remove: () => void) => (
    <IconButton icon={X} label={`Remove ${name}`} onClick={remove} />
  );

  return (
    <>
      {refused.map(({ id, name, error }) => (
        <Notice key={id} tone="danger" role="alert" action={removeButton(name, () => composer.dropUpload(id))}>
          <strong>{name}</strong> was not attached. {error}
        </Notice>
      ))}
      {attachments.length + uploading.length > 0 && (
        <ul class="chips" aria-label="Attachments">
          {attachments.map((attachment) => (
            <AttachmentChip key={attachment.attachment_id} attachment={attachment}>
              {removeButton(attachment.name, () => composer.detach(attachment.attachment_id))}
            </AttachmentChip>
          ))}
          {uploading.map(({ id, name }) => (
            <li key={id} class="chip">
              <span class="chip-icon">
                <LoaderCircle class="spin" />
              </span>
              <span class="chip-text">
                <span>{name}</span>
                <small>Uploading…</small>
              </span>
              {removeButton(name, () => composer.dropUpload(id))}
            </li>
          ))}
        </ul>
      )}
    </>
  );
}

export function AttachButton() {
  const { composer } = useThread();
  const picker = useRef<HTMLInputElement>(null);
  const kinds = server().attachment_kinds.map((kind) => KIND_NAMES[kind] ?? kind);

  function attach(event: Event) {
    const input = event.currentTarget as HTMLInputElement;
    void composer.attach([...(input.files ?? [])]);
    input.value = "";
  }

  return (
    <>
      <IconButton
        icon={Paperclip}
        label={`Attach ${new Intl.ListFormat("en", { type: "disjunction" }).format(kinds)}`}
        onClick={() => picker.current?.click()}
      />
      <input ref={picker} type="file" multiple hidden onChange={attach} />
    </>
  );
}

export function DropZone({ class: kind, children }: { class: string; children: ComponentChildren }) {
  const { composer, isWritable } = useThread();
  const [isOver, setOver] = useState(false);

  function accept(event: DragEvent) {
    if (!isWritable || !event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    setOver(event.type === "dragover");
    if (event.type === "drop") void composer.attach([...event.dataTransfer.files]);
  }

  return (
    // biome-ignore lint/a11y/noStaticElementInteractions: the composer's button does the same for a keyboard
    <div class={kind} onDragOver={accept} onDragLeave={() => setOver(false)} onDrop={accept}>
      {children}
      {isOver && (
        <div class="drop-hint">
          <Paperclip /> Drop to attach
        </div>
      )}
    </div>
  );
}
