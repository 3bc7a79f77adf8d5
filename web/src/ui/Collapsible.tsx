import { ChevronRight, type LucideIcon } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

interface CollapsibleProps {
  class: string;
  summary: ComponentChildren;
  children: ComponentChildren;
}

/** Its children are rendered only while it is open. */
export function Collapsible({ class: kind, summary, children }: CollapsibleProps) {
  const [isOpen, setOpen] = useState(false);
  return (
    <details class={`fold ${kind}`} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        {summary}
        <ChevronRight class="chevron" />
      </summary>
      {isOpen && <div class="fold-body">{children}</div>}
    </details>
  );
}

/** A low-emphasis line that expands to show details. */
export function CollapsibleNote({
  icon: Icon,
  title,
  children,
}: {
  icon: LucideIcon;
  title: string;
  children: ComponentChildren;
}) {
  const summary = (
    <>
      <Icon />
      <span>{title}</span>
    </>
  );
  return (
    <Collapsible class="aside" summary={summary}>
      {children}
    </Collapsible>
  );
}
