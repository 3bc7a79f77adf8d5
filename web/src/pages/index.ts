/** All pages except the chat, in the sidebar's order. To add a page, add an entry. */

import {
  BookMarked,
  Building2,
  CalendarClock,
  ChartColumn,
  History,
  Inbox,
  type LucideIcon,
  Plug,
  Scale,
  ScrollText,
  Server,
  Share2,
  SlidersHorizontal,
  Users,
  Wrench,
} from "lucide-preact";
import type { ComponentType } from "preact";
import { inbox } from "../state/inbox";
import { hasRight } from "../state/session";
import { ConnectionsPage } from "./ConnectionsPage";
import { InboxPage } from "./InboxPage";
import { InputPage } from "./InputPage";
import { McpServersPage } from "./McpServersPage";
import { MemoriesPage } from "./MemoriesPage";
import { ProfilesPage } from "./profiles/ProfilesPage";
import { RulesPage } from "./RulesPage";
import { SharedPage } from "./SharedPage";
import { SchedulePage } from "./schedules/SchedulePage";
import { SchedulesPage } from "./schedules/SchedulesPage";
import { SkillPage } from "./skills/SkillPage";
import { SkillsPage } from "./skills/SkillsPage";
import { ToolsPage } from "./ToolsPage";
import { AccountPage } from "./team/AccountPage";
import { AuditPage } from "./team/AuditPage";
import { OrganizationsPage } from "./team/OrganizationsPage";
import { UserPage } from "./team/UserPage";
import { UsersPage } from "./team/UsersPage";
import { UsagePage } from "./usage/UsagePage";

export interface View {
  title: string;
  Content: ComponentType<{ id: string }>;
  /** Any one of these rights permits the page. Without a list, everyone may open it. */
  rights?: string[];
  /** The pages of a section share one link in the sidebar, and have tabs. */
  section?: string;
}

export interface Page extends View {
  path: string;
  icon: LucideIcon;
  count?: () => number | undefined;
}

const PAGES: Page[] = [
  { path: "inbox", title: "Inbox", icon: Inbox, Content: InboxPage, rights: ["chat"], count: () => inbox.count.value },
  { path: "shared", title: "Shared with me", icon: Share2, Content: SharedPage },
  { path: "schedules", title: "Schedules", icon: CalendarClock, Content: SchedulesPage, rights: ["schedule", "admin"] },
  { path: "tools", title: "Tools", icon: Wrench, Content: ToolsPage },
  { path: "servers", title: "Servers", icon: Server, Content: McpServersPage, rights: ["chat", "admin"] },
  { path: "skills", title: "Skills", icon: ScrollText, Content: SkillsPage },
  { path: "rules", title: "Rules", icon: Scale, Content: RulesPage, rights: ["admin"] },
  { path: "connections", title: "Connections", icon: Plug, Content: ConnectionsPage, rights: ["chat", "admin"] },
  { path: "memories", title: "Memories", icon: BookMarked, Content: MemoriesPage },
  { path: "profiles", title: "Profiles", icon: SlidersHorizontal, Content: ProfilesPage, rights: ["admin"] },
  { path: "usage", title: "Usage", icon: ChartColumn, Content: UsagePage },
  { path: "users", title: "Users", icon: Users, Content: UsersPage, rights: ["admin"], section: "Team" },
  { path: "audit", title: "Audit", icon: History, Content: AuditPage, rights: ["admin"], section: "Team" },
  {
    path: "organisations",
    title: "Organisations",
    icon: Building2,
    Content: OrganizationsPage,
    rights: ["operator"],
    section: "Team",
  },
];

/** Linked from the user's name at the bottom of the sidebar. */
const ACCOUNT: View = { title: "Account", Content: AccountPage };

/** The detail pages, at `#/path/id`. */
const DETAILS = new Map<string, View>([
  ["inputs", { title: "Request", Content: InputPage }],
  ["schedules", { title: "Schedule", Content: SchedulePage, rights: ["schedule", "admin"] }],
  ["skills", { title: "Skill", Content: SkillPage }],
  ["users", { title: "User", Content: UserPage, rights: ["admin"], section: "Team" }],
]);

function isPermitted({ rights }: View): boolean {
  return !rights || rights.some(hasRight);
}

export function pageAt(path: string, id?: string): View | undefined {
  if (path === "account") return ACCOUNT;
  const view = id ? DETAILS.get(path) : PAGES.find((page) => page.path === path);
  return view && isPermitted(view) ? view : undefined;
}

export function permittedPages(): Page[] {
  return PAGES.filter(isPermitted);
}

/** The pages that the sidebar links to. A section is linked by its first page. */
export function linkedPages(): Page[] {
  return permittedPages().filter(({ section }, index, pages) => !section || section !== pages[index - 1]?.section);
}
