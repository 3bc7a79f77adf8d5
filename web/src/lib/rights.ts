/** Checks rights as the server does, so that the app offers nothing that the server would refuse. */

export function allows(rights: readonly string[], right: string): boolean {
  return rights.includes(right) || (right.startsWith("agent:") && rights.includes("agent:*"));
}

export function allowsAll(rights: readonly string[], wanted: readonly string[]): boolean {
  return wanted.every((right) => allows(rights, right));
}

const RIGHT_LABELS: Record<string, string> = {
  chat: "Send messages and decide inputs",
  "agent:*": "Use any agent",
  schedule: "Make schedules",
  see_reasoning: "See reasoning",
  see_tool_details: "See tools' arguments and results",
  see_cost: "See costs",
  admin: "Manage the organisation",
  operator: "Reach across organisations",
  metrics: "Read metrics",
  skip_approvals: "Skip approvals",
};

export function describeRight(right: string): string {
  return RIGHT_LABELS[right] ?? right.replace(/^agent:/, "Use the agent ");
}
