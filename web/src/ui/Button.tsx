import type { LucideIcon } from "lucide-preact";
import type { ComponentProps } from "preact";
import { useContext } from "preact/hooks";
import { IsSettling } from "./DecisionGuard";

type Props = ComponentProps<"button"> & { kind?: "plain" | "primary" | "danger" | "quiet" | "link" };

export function Button({ kind = "plain", type = "button", ...rest }: Props) {
  const isDisabled = useContext(IsSettling) || rest["aria-disabled"];
  return <button {...rest} type={type} class={`button ${kind}`} aria-disabled={isDisabled} />;
}

type IconProps = ComponentProps<"button"> & { icon: LucideIcon; label: string };

export function IconButton({ icon: Icon, label, type = "button", class: extra = "", ...rest }: IconProps) {
  const isDisabled = useContext(IsSettling) || rest["aria-disabled"];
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
