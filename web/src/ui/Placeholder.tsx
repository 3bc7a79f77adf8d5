/** Placeholders for content that is loading, empty, failed, erased or withheld. */

import { CloudAlert, Eraser, EyeOff, LoaderCircle, type LucideIcon } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { Button } from "./Button";
import type { Resource } from "./hooks";
import { ErrorNotice } from "./Notice";

interface EmptyProps {
  icon: LucideIcon;
  title: string;
  action?: ComponentChildren;
  children: ComponentChildren;
}

export function Empty({ icon: Icon, title, action, children }: EmptyProps) {
  return (
    <div class="placeholder">
      <span class="placeholder-icon">
        <Icon />
      </span>
      <h2>{title}</h2>
      <p>{children}</p>
      {action}
    </div>
  );
}

export function Loading() {
  return (
    <div class="placeholder loading" role="status">
      <LoaderCircle class="spin" />
      Loading…
    </div>
  );
}

export function Failed({ error, onRetry }: { error: string; onRetry: () => void }) {
  return (
    <Empty icon={CloudAlert} title="This could not be loaded" action={<Button onClick={onRetry}>Try again</Button>}>
      {error}
    </Empty>
  );
}

export function Loaded<T>({ from, children }: { from: Resource<T>; children: (value: T) => ComponentChildren }) {
  const { value, error, reload } = from;
  if (value === undefined) return error ? <Failed error={error} onRetry={reload} /> : <Loading />;
  return (
    <>
      <ErrorNotice error={error} onRetry={reload} />
      {children(value)}
    </>
  );
}

export function Erased({ what }: { what: string }) {
  return (
    <p class="gap">
      <Eraser /> {what} erased.
    </p>
  );
}

export function Withheld({ what }: { what: string }) {
  return (
    <p class="gap">
      <EyeOff /> You do not have the right to see {what}.
    </p>
  );
}
