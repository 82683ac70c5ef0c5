// An OpenID Provider on loopback. Usage: node oidc_provider.mjs INSTALL_DIRECTORY PORT CONFIGURATION_FILE

import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";

const [installDirectory, port, configurationFile] = process.argv.slice(2);
const { default: Provider } = createRequire(`${installDirectory}/`)("oidc-provider");
// Read on each use, so that a test can change an account's claims.
const readConfiguration = () => JSON.parse(readFileSync(configurationFile, "utf8"));
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: readConfiguration().clients,
  claims: { openid: ["sub"], profile: ["name", "preferred_username", "groups"] },
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  pkce: { required: () => true },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...readConfiguration().accounts[sub] }) }),
  // The built-in pages load a font from the internet.
  features: { devInteractions: { enabled: false } },
  renderError: (context, error) => (context.body = error),
});

provider.use(async (context, next) => {
  if (!context.path.startsWith("/interaction/")) return next();
  const { params } = await provider.interactionDetails(context.req, context.res);
  if (context.method === "GET") {
    context.type = "html";
    context.body = `<form method="post"><input name="account" aria-label="Account"><button>Sign in</button></form>`;
    return;
  }
  const accountId = new URLSearchParams(await text(context.req)).get("account");
  let result = { error: "access_denied" };
  if (accountId in readConfiguration().accounts) {
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    result = { login: { accountId }, consent: { grantId: await grant.save() } };
  }
  context.status = 303;
  context.redirect(await provider.interactionResult(context.req, context.res, result));
});

provider.listen(Number(port), "127.0.0.1");
