/** The root component: the sign-in page, or the sidebar and the current page. */

import { Building2, Compass } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useEffect, useErrorBoundary, useLayoutEffect, useRef } from "preact/hooks";
import { messageOf } from "../api/errors";
import { signedOut } from "../api/http";
import { ChatPage } from "../chat/ChatPage";
import { pageAt, permittedPages, type View } from "../pages";
import { closeDrawer, isDrawerOpen, isNarrow } from "../state/display";
import { inbox } from "../state/inbox";
import { BLANK_THREAD_ID, resumeDeliveries } from "../state/openThreads";
import { NEW_CHAT, route, selectedOrg } from "../state/route";
import { hasRight, loadServer, server, sessionPoller } from "../state/session";
import { threadList } from "../state/threadList";
import { useResource } from "../ui/hooks";
import { Notice } from "../ui/Notice";
import { Empty, Failed, Loading } from "../ui/Placeholder";
import { Sidebar } from "./Sidebar";
import { goToDestination, SignIn } from "./SignIn";
import { TopBar } from "./TopBar";

const NOT_FOUND: View = {
  title: "Not found",
  Content: () => (
    <Empty icon={Compass} title="There is no such page">
      Check the address, or <a href={NEW_CHAT}>start a new chat</a>.
    </Empty>
  ),
};

/** The API is tried first, because a host application may have signed the user in by a cookie of its own. */
export function App() {
  const server = useResource(loadServer);
  const [crash] = useErrorBoundary(reportError);
  const error = crash ? messageOf(crash) : server.error;

  if (signedOut.value) return <SignIn />;
  if (server.value && !crash) return <Shell />;
  return <main class="alone">{error ? <Failed error={error} onRetry={() => location.reload()} /> : <Loading />}</main>;
}

function Shell() {
  const main = useRef<HTMLElement>(null);

  useEffect(goToDestination, []);
  useEffect(resumeDeliveries, []);
  useEffect(() => sessionPoller.start(), []);
  useEffect(() => threadList.poller.start(), []);
  useEffect(() => inbox.poller.start(), []);

  return (
    <div class="shell">
      <button type="button" class="button primary skip" onClick={() => main.current?.focus()}>
        Skip to the content
      </button>
      {isNarrow.value ? (
        <Drawer>
          <Sidebar />
        </Drawer>
      ) : (
        <Sidebar />
      )}
      <main ref={main} tabIndex={-1}>
        <CurrentPage />
      </main>
    </div>
  );
}

function Drawer({ children }: { children: ComponentChildren }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const isOpen = isDrawerOpen.value;

  useLayoutEffect(() => (isOpen ? dialog.current?.showModal() : dialog.current?.close()), [isOpen]);

  function closeOnLinkOrBackdrop({ target }: Event) {
    if (target === dialog.current || (target as Element).closest("a")) closeDrawer();
  }

  return (
    // biome-ignore lint/a11y/useKeyWithClickEvents: Escape closes a modal dialog by itself
    <dialog ref={dialog} class="drawer" aria-label="Menu" onClose={closeDrawer} onClick={closeOnLinkOrBackdrop}>
      {children}
    </dialog>
  );
}

function CurrentPage() {
  const { page: path, id, query } = route.value;
  const isChat = ["", "chat", "sign-in"].includes(path);
  if (isChat && (id || hasRight("chat"))) {
    const owner = (id && query.get("owner")) || undefined;
    return <ChatPage key={`${id}/${owner}`} threadId={id || BLANK_THREAD_ID} owner={owner} />;
  }

  // A user who cannot start a chat gets the list of shared chats.
  const { title, Content, section } = pageAt(isChat ? "shared" : path, id) ?? NOT_FOUND;
  return (
    <>
      <TopBar title={title} />
      <div key={`${path}/${id}/${selectedOrg()}`} class="page">
        <div class="column">
          {section && <SectionTabs section={section} />}
          <Content id={id} />
        </div>
      </div>
    </>
  );
}

/** Tabs for the pages of one section. They keep the organization that an operator has selected. */
function SectionTabs({ section }: { section: string }) {
  const org = selectedOrg();
  const pages = permittedPages().filter((page) => page.section === section);
  const query = org ? `?${new URLSearchParams({ org })}` : "";
  return (
    <>
      <nav class="tabs" aria-label={section}>
        {pages.map(({ path, title, icon: Icon }) => (
          <a key={path} href={`#/${path}${query}`} aria-current={route.value.page === path ? "page" : undefined}>
            <Icon /> {title}
          </a>
        ))}
      </nav>
      {org && org !== server().user.org_id && (
        <Notice tone="warning" icon={Building2} action={<a href={`#/${route.value.page}`}>Leave</a>}>
          You are in the organisation <code>{org}</code>. Its audit notes what you read and change.
        </Notice>
      )}
    </>
  );
}
