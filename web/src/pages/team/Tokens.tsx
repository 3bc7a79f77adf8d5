import { Plus, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import { type Token, team, type User } from "../../api/team";
import { formatTime } from "../../lib/format";
import { hasAll, isMe } from "../../state/account";
import { Button, IconButton } from "../../ui/Button";
import { FilteredRows } from "../../ui/FilteredRows";
import { FormDialog } from "../../ui/FormDialog";
import { Loaded } from "../../ui/Placeholder";
import { useResource } from "../../ui/useResource";
import { Secret } from "./Secret";
import { TokenDialog } from "./TokenDialog";

export function Tokens({ user }: { user: User }) {
  // A token would go on working after the host had shut its user out.
  return user.origin === "host" || !user.active ? null : <TokenList user={user} />;
}

function TokenList({ user }: { user: User }) {
  const list = useResource(() => team.tokens(user));
  const [isCreating, setCreating] = useState(false);
  const [created, setCreated] = useState<Token & { token: string }>();
  const mayCreate = isMe(user.user_id, user.org_id) || (user.origin !== "owner" && hasAll(user.rights));

  function show(token: typeof created) {
    setCreated(token);
    list.reload();
  }

  return (
    <section class="stack">
      <h2>Tokens</h2>
      <div class="lead">
        <p>For programs, and for signing in here.</p>
        {mayCreate && (
          <Button kind="primary" onClick={() => setCreating(true)}>
            <Plus /> Create token
          </Button>
        )}
      </div>
      {created && !isCreating && (
        <Secret label={created.name} token={created.token} onDone={() => setCreated(undefined)} />
      )}
      <Loaded from={list}>
        {({ tokens }) =>
          tokens.length ? (
            <FilteredRows noun="tokens" items={tokens} textOf={({ name }) => name}>
              {(token) => (
                <TokenRow
                  key={token.token_id}
                  user={user}
                  token={token}
                  onRevoked={() => show(created?.token_id === token.token_id ? undefined : created)}
                />
              )}
            </FilteredRows>
          ) : (
            <p class="hint">There are no tokens.</p>
          )
        }
      </Loaded>
      {isCreating && <TokenDialog user={user} onCreated={show} onClose={() => setCreating(false)} />}
    </section>
  );
}

function TokenRow({ user, token, onRevoked }: { user: User; token: Token; onRevoked: () => void }) {
  const { token_id, name, scopes, created_at, expires_at } = token;
  const [isRevoking, setRevoking] = useState(false);
  const revoke = () => team.revokeToken(user, token_id).then(onRevoked);
  return (
    <li>
      <div class="row-text">
        <strong>{name}</strong>
        <p>{scopes ? scopes.join(", ") || "Read only" : "All the role's rights"}</p>
        <p>
          Created {formatTime(created_at)} · {expires_at ? `Expires ${formatTime(expires_at)}` : "Never expires"}
        </p>
      </div>
      <IconButton icon={Trash2} label={`Revoke ${name}`} onClick={() => setRevoking(true)} />
      {isRevoking && (
        <FormDialog
          title={`Revoke ${name}?`}
          submit="Revoke"
          danger
          onSubmit={revoke}
          onClose={() => setRevoking(false)}
        >
          <p>
            It stops working at once, as do this user's tokens that were made with it. Every browser that signed in with
            one of them is signed out.
          </p>
        </FormDialog>
      )}
    </li>
  );
}
