// The npm package `oidc-provider` on loopback, with its development login page, which takes any password.
import Provider from "oidc-provider";

const { port, audience, clients } = JSON.parse(process.argv[2]);
const GROUPS = { ann: ["staff", "ops"], bob: ["staff"] };

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients,
  pkce: { required: () => true },
  claims: { openid: ["sub"], profile: ["name", "groups"], email: ["email"] },
  findAccount: (_, id) => ({
    accountId: id,
    claims: () => ({ sub: id, name: id.toUpperCase(), groups: GROUPS[id] ?? [] }),
  }),
  extraTokenClaims: () => ({ groups: ["staff"] }),
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: { getResourceServerInfo: () => ({ scope: "", audience, accessTokenFormat: "jwt" }) },
  },
});
provider.listen(port, "127.0.0.1", () => console.log("listening"));
process.stdin.on("end", () => process.exit()).resume();
