import type { AuditQuery } from "../../api/team";

/** The audit filter as typed. Days are in the browser's time zone, and both ends are inclusive. */
export interface AuditFilter {
  action: string;
  userId: string;
  from: string;
  to: string;
}

export const NO_FILTER: AuditFilter = { action: "", userId: "", from: "", to: "" };

function midnight(day: string, daysLater: number): string | undefined {
  const moment = new Date(`${day}T00:00`);
  moment.setDate(moment.getDate() + daysLater);
  return moment.getFullYear() > 1 && moment.getFullYear() < 9999 ? moment.toISOString() : undefined;
}

export function queryFor({ action, userId, from, to }: AuditFilter): AuditQuery {
  return {
    action: action.trim() || undefined,
    user_id: userId || undefined,
    since: midnight(from, 0),
    until: midnight(to, 1),
  };
}
