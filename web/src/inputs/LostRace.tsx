import type { Answer, Question } from "../api/resources";
import type { Settlement } from "../log/model";
import { isMe } from "../state/account";
import { Notice } from "../ui/Notice";
import { Arguments } from "./Arguments";
import { useDeciderName } from "./Decider";
import { inputKind } from "./kinds";

interface Props {
  question: Question;
  /** What this tab sent, too late. */
  answer: Answer;
  settlement: Settlement;
}

/** Says that this tab's answer was not applied, and who decided what instead. */
export function LostRace({ question, answer, settlement }: Props) {
  const { status, by, edited, remember } = settlement;
  const name = useDeciderName(settlement);
  const isApproval = question.kind === "approval";
  const yours = !isApproval
    ? "answer"
    : answer.decision === "reject"
      ? "rejection"
      : answer.content
        ? "edit"
        : "approval";
  const isMine = !!by && isMe(by);
  const isDecided = status === "approved" || status === "rejected";
  return (
    <>
      <Notice tone="warning" role="alert">
        <strong>Your {yours} came too late, and was not applied.</strong>{" "}
        {isDecided ? (
          <>
            <bdi>{isMine ? "You" : (name ?? "Someone else")}</bdi> had already {inputKind(question.kind).did[status]}
            {edited && " with the changes below"}
            {remember && " for the whole thread"}
            {isMine && ", in another tab or client"}.
          </>
        ) : (
          `The request had already ${status === "expired" ? "expired" : "been withdrawn"}.`
        )}
      </Notice>
      {edited && <Arguments values={edited} />}
    </>
  );
}
