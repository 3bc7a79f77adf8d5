import { CircleAlert, CircleCheck, CircleDashed, CircleMinus, CircleX, LoaderCircle } from "lucide-preact";
import type { ComponentChildren } from "preact";

const ICONS = {
  idle: CircleDashed,
  busy: LoaderCircle,
  success: CircleCheck,
  warning: CircleAlert,
  danger: CircleX,
  neutral: CircleMinus,
};

const NEARLY_FULL = 0.8;

export type Tone = "neutral" | "success" | "warning" | "danger" | "accent";

export function Badge({ tone = "neutral", children }: { tone?: Tone; children: ComponentChildren }) {
  return <span class={`badge tone-${tone}`}>{children}</span>;
}

export function StatusIcon({ tone }: { tone: keyof typeof ICONS }) {
  const Icon = ICONS[tone];
  return <Icon class={`tone-${tone} ${tone === "busy" ? "spin" : ""}`} />;
}

export function Meter({ label, value, max }: { label: string; value: number; max: number }) {
  const share = value < max ? value / max : 1;
  return (
    <span class={`meter tone-${share < NEARLY_FULL ? "accent" : "warning"}`} role="img" aria-label={label}>
      <i style={{ width: `${100 * share}%` }} />
    </span>
  );
}
