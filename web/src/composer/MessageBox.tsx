import { useLayoutEffect, useRef } from "preact/hooks";
import { useThread } from "../chat/context";
import { isSendKey, isTouchScreen } from "../lib/browser";

export function MessageBox({ placeholder, onSend }: { placeholder: string; onSend: () => void }) {
  const { composer } = useThread();
  const box = useRef<HTMLTextAreaElement>(null);
  const text = composer.text.value;

  // On a touch screen the focus would raise a keyboard over the transcript.
  useLayoutEffect(() => {
    if (!isTouchScreen()) box.current?.focus();
  }, []);

  useLayoutEffect(() => {
    if (!box.current || CSS.supports("field-sizing", "content")) return;
    box.current.style.height = "auto";
    box.current.style.height = `${box.current.scrollHeight}px`;
  }, [text]);

  function type(event: Event) {
    composer.text.value = (event.currentTarget as HTMLTextAreaElement).value;
  }

  function sendOnEnter(event: KeyboardEvent) {
    if (!isSendKey(event)) return;
    event.preventDefault();
    onSend();
  }

  function attachPasted(event: ClipboardEvent) {
    const { files = [], types = [] } = event.clipboardData ?? {};
    // Text copied from an office program comes with a picture of itself.
    const isRichText = types.includes("text/plain") && types.includes("text/html");
    if (!files.length || isRichText) return;
    event.preventDefault();
    void composer.attach([...files]);
  }

  return (
    <textarea
      ref={box}
      aria-label="Message"
      dir="auto"
      rows={1}
      placeholder={placeholder}
      value={text}
      onInput={type}
      onKeyDown={sendOnEnter}
      onPaste={attachPasted}
    />
  );
}
