/** How each kind of input is shown, answered and remembered. A new kind is one more entry. */

import { ArchiveRestore, Globe, type LucideIcon, MessageCircleQuestionMark, ShieldQuestionMark } from "lucide-preact";
import type { ComponentType } from "preact";
import { ApprovalControls } from "./ApprovalControls";
import { ApprovalDetails } from "./ApprovalDetails";
import type { ControlsProps, DetailsProps, SettledProps } from "./controls";
import { FormControls } from "./FormControls";
import { QuestionDetails } from "./QuestionDetails";
import { RestoredControls, RestoredDetails, SettledRestored } from "./Restored";
import { SettledApproval } from "./SettledApproval";
import { SettledQuestion } from "./SettledQuestion";
import { UrlControls } from "./UrlControls";

interface InputKind {
  title: string;
  icon: LucideIcon;
  tone: "warning" | "accent";
  /** Completes "Ann had already …". */
  did: Record<"approved" | "rejected", string>;
  Details: ComponentType<DetailsProps>;
  Controls?: ComponentType<ControlsProps>;
  Settled: ComponentType<SettledProps>;
}

const UNKNOWN: InputKind = {
  title: "Input needed",
  icon: MessageCircleQuestionMark,
  tone: "accent",
  did: { approved: "answered it", rejected: "declined it" },
  Details: QuestionDetails,
  Settled: SettledQuestion,
};

const KINDS: Record<string, InputKind> = {
  approval: {
    title: "Approval needed",
    icon: ShieldQuestionMark,
    tone: "warning",
    did: { approved: "approved the call", rejected: "rejected the call" },
    Details: ApprovalDetails,
    Controls: ApprovalControls,
    Settled: SettledApproval,
  },
  restored: {
    title: "Restored from a backup",
    icon: ArchiveRestore,
    tone: "warning",
    did: { approved: "let the turn go on", rejected: "stopped the turn" },
    Details: RestoredDetails,
    Controls: RestoredControls,
    Settled: SettledRestored,
  },
  form: { ...UNKNOWN, title: "Question", Controls: FormControls },
  url: { ...UNKNOWN, title: "Page to visit", icon: Globe, Controls: UrlControls },
};

export function inputKind(name: string): InputKind {
  return KINDS[name] ?? UNKNOWN;
}
