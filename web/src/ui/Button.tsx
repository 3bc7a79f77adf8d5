import { Check, Copy, Ellipsis, type LucideIcon, X } from "lucide-preact";
import type { ComponentChildren, ComponentProps } from "preact";
import { useContext, useEffect, useId, useRef, useState } from "preact/hooks";
import { copyText } from "../lib/browser";
import { IsUnstable } from "./DecisionGuard";

const FEEDBACK_MS = 1800;
const COPY_FEEDBACK = { copied: { icon: Check, label: "Copied" }, failed: { icon: X, label: "Could not copy" } };

type ButtonProps = ComponentProps<"button"> & { kind?: "plain" | "primary" | "danger" | "quiet" | "link" };

export function Button({ kind = "plain", type = "button", ...rest }: ButtonProps) {
  const isDisabled = useContext(IsUnstable) || rest["aria-disabled"];
  return <button {...rest} type={type} class={`button ${kind}`} aria-disabled={isDisabled} />;
}

type IconProps = ComponentProps<"button"> & { icon: LucideIcon; label: string };

export function IconButton({ icon: Icon, label, type = "button", class: extra = "", ...rest }: IconProps) {
  const isDisabled = useContext(IsUnstable) || rest["aria-disabled"];
  return (
    <button
      {...rest}
      type={type}
      class={`icon-button ${extra}`}
      aria-disabled={isDisabled}
      aria-label={label}
      title={label}
    >
      <Icon />
    </button>
  );
}

export function CopyButton({ text, label }: { text: string | (() => Promise<string>); label: string }) {
  const [outcome, setOutcome] = useState<keyof typeof COPY_FEEDBACK>();

  useEffect(() => {
    const timer = outcome && setTimeout(() => setOutcome(undefined), FEEDBACK_MS);
    return () => clearTimeout(timer);
  }, [outcome]);

  async function copy() {
    try {
      await copyText(typeof text === "string" ? text : await text());
      setOutcome("copied");
    } catch {
      setOutcome("failed");
    }
  }

  return <IconButton {...(outcome ? COPY_FEEDBACK[outcome] : { icon: Copy, label })} onClick={copy} />;
}

export function Switch({ label, isOn, onToggle }: { label: string; isOn: boolean; onToggle: () => void }) {
  return (
    <button type="button" class="switch" role="switch" aria-label={label} aria-checked={isOn} onClick={onToggle} />
  );
}

/** Buttons and links under the top bar's last control. The browser closes it on Escape, or a click outside. */
export function Menu({ label, children }: { label: string; children: ComponentChildren }) {
  const id = useId();
  const menu = useRef<HTMLDivElement>(null);
  return (
    <>
      <IconButton icon={Ellipsis} label={label} popovertarget={id} />
      <div ref={menu} id={id} class="menu" popover="auto" onClickCapture={() => menu.current?.hidePopover()}>
        {children}
      </div>
    </>
  );
}
