// All that says where one is lies in the address, so reloading, Back and links work: #/NAME/TAB?FIELDS.

import { query } from "./api.js";

export function route() {
  const [path, ...rest] = location.hash.slice(1).split("?");
  const [, name = "", tab = ""] = path.split("/");
  return { name, tab, fields: Object.fromEntries(new URLSearchParams(rest.join("?"))) };
}

export const link = (name = "", tab = "", fields = {}) => `#/${name}${tab && `/${tab}`}${query(fields)}`;

/** Changes some fields, and adds nothing to the history. */
export function amend(changes) {
  const { name, tab, fields } = route();
  location.replace(link(name, tab, { ...fields, ...changes }));
}
