import { session, toBase64 } from "../api.js";
import { h } from "../ui/dom.js";
import { field, form, input, onlyFor, select } from "../ui/form.js";
import { heading } from "../ui/widgets.js";

/** @param {() => Promise<void>} enter fails if the login is refused @param {string} [reason] */
export function signInPage(enter, reason = "Use the login of a Kafka client. It has the same rights here.") {
  const kind = select({ Basic: "User name and password", Bearer: "OAuth token" });
  const user = input({ required: true, autofocus: true, autocomplete: "username" });
  const password = input({ required: true, type: "password", autocomplete: "current-password" });
  const token = input({ required: true, type: "password", pattern: "[!-~]+" });
  const content = [
    heading("Sign in", reason),
    field("Method", kind),
    onlyFor(kind, ["Basic"], field("User name", user)),
    onlyFor(kind, ["Basic"], field("Password", password)),
    onlyFor(kind, ["Bearer"], field("Token", token)),
  ];
  const submit = () => {
    const secret = kind.value === "Basic" ? toBase64(`${user.value}:${password.value}`) : token.value;
    session.authorization = `${kind.value} ${secret}`;
    return enter();
  };
  return h("div", {}, h("div.card.sign-in", {}, form(content, h("button.primary", {}, "Sign in"), submit)));
}
