/** The sign-in page. A sign-in link cannot name a page, so the tab remembers the page that it was opened at. */

import { useEffect, useLayoutEffect } from "preact/hooks";
import { api } from "../api";
import { hasStatus } from "../api/errors";
import logo from "../images/logo.svg";
import { sessionStore } from "../lib/storage";
import { navigate, route } from "../state/route";
import type { FieldReader } from "../ui/Form";
import { Field, Form } from "../ui/Form";
import { useResource, useTitle } from "../ui/hooks";
import { ErrorNotice } from "../ui/Notice";
import { signInFailure } from "./signInFailures";

const WRONG_TOKEN = "That token is not valid.";
const SENDABLE_IN_A_HEADER = /^[ -~]+$/;

const DESTINATION_KEY = "destination";

async function signIn(field: FieldReader) {
  const token = field("token").trim();
  if (!SENDABLE_IN_A_HEADER.test(token)) throw new Error(WRONG_TOKEN);
  await api.signIn(token).catch((error) => {
    throw hasStatus(error, 401) ? new Error(WRONG_TOKEN) : error;
  });
  reloadSignedIn();
}

function reloadSignedIn() {
  if (route.value.page === "sign-in") history.replaceState(null, "", "./");
  // This may be another user, and nothing of the last one's may stay in memory.
  location.reload();
}

/** The link may have been opened in another tab meanwhile. */
function reloadIfSignedIn() {
  api.server().then(reloadSignedIn, () => {});
}

export function SignIn() {
  const options = useResource(api.signInOptions);
  const oidc = options.value?.oidc;
  const { page, query } = route.value;
  useTitle("Sign in");
  // A plain effect waits for a frame, and a tab that is busy or hidden may be left before it draws one.
  useLayoutEffect(rememberDestination, [route.value]);
  useEffect(() => {
    addEventListener("focus", reloadIfSignedIn);
    return () => removeEventListener("focus", reloadIfSignedIn);
  }, []);

  return (
    <main class="alone">
      <div class="card sign-in">
        <img src={logo} alt="" width="40" height="40" />
        <h1>Sign in to turnlog</h1>
        <ErrorNotice error={signInFailure(query.get("failed"))} />
        <ErrorNotice error={options.error} onRetry={options.reload} />
        {oidc ? (
          <>
            <a class="button primary" href={api.oidcUrl(page === "sign-in" ? undefined : location.hash)}>
              Sign in with {oidc.label}
            </a>
            <p class="divider">or with a token</p>
          </>
        ) : (
          <p class="hint">Open the link that the server printed when it started, or paste your token.</p>
        )}
        <Form submit="Sign in" onSubmit={signIn}>
          <Field label="Token">
            <input name="token" type="password" autocomplete="current-password" required />
          </Field>
        </Form>
      </div>
    </main>
  );
}

function rememberDestination(): void {
  if (!["", "sign-in"].includes(route.value.page)) sessionStore.write(DESTINATION_KEY, location.hash);
}

export function goToDestination(): void {
  const destination = sessionStore.read<string>(DESTINATION_KEY);
  sessionStore.write(DESTINATION_KEY, undefined);
  if (destination && !route.value.page) navigate(destination);
}
