import { CircleSlash, MessageCircleCheck } from "lucide-preact";
import { Pairs } from "./Arguments";
import type { SettledProps } from "./controls";
import { Decider } from "./Decider";
import { fieldsOf } from "./form/fields";
import { describeAnswer } from "./form/values";

const OUTCOMES = { rejected: "Declined", expired: "Expired unanswered", cancelled: "Withdrawn unanswered" };

export function SettledQuestion({ input: { question }, settlement }: SettledProps) {
  const { status, answer } = settlement;
  const done = question.kind === "url" ? "Finished" : "Answered";
  return (
    <div class="settled">
      {status === "approved" ? <MessageCircleCheck /> : <CircleSlash />}
      <div class="settled-question">
        <p class="verbatim">
          {status === "approved" ? done : OUTCOMES[status]}
          {question.message && `: ${question.message}`}
          <Decider settlement={settlement} />
        </p>
        <Pairs pairs={describeAnswer(fieldsOf(question.form), answer ?? {})} />
      </div>
    </div>
  );
}
