import { Menu, WifiOff } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { reachable } from "../api/http";
import { wakePollers } from "../lib/poller";
import { isNarrow, openDrawer } from "../state/display";
import { inbox } from "../state/inbox";
import { Button, IconButton } from "../ui/Button";
import { useTitle } from "../ui/hooks";
import { Notice } from "../ui/Notice";

export function TopBar({ title, children }: { title: string; children?: ComponentChildren }) {
  const waiting = inbox.count.value;
  useTitle(waiting ? `(${waiting}) ${title}` : title);
  return (
    <>
      <div class="top-bar">
        {isNarrow.value && (
          <IconButton class={waiting ? "has-news" : ""} icon={Menu} label="Menu" onClick={openDrawer} />
        )}
        <h1>{title}</h1>
        {children}
      </div>
      {!reachable.value && <OfflineNotice />}
    </>
  );
}

function OfflineNotice() {
  const retry = (
    <Button kind="link" onClick={wakePollers}>
      Try now
    </Button>
  );
  return (
    <div class="column offline">
      <Notice tone="warning" icon={WifiOff} role="alert" action={retry}>
        The server cannot be reached. Reconnecting…
      </Notice>
    </div>
  );
}
