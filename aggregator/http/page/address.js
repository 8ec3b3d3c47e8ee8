// The address after "#" says all that is shown, so that every view can be linked to:
// "#/VIEW/NAME?OPTION=VALUE". A bare "#NAME" is short for "#/node/NAME".

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export const withoutBlanks = fields => Object.fromEntries(Object.entries(fields).filter(([, value]) => value));

export function currentAddress() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const [, view, name] = path.match(/^\/([^/]*)\/?(.*)$/) ?? [path, path && "node", path];
  return {view, name: decoded(name), options: withoutBlanks(Object.fromEntries(new URLSearchParams(query)))};
}

export function href(view, name = "", options = {}) {
  const query = String(new URLSearchParams(withoutBlanks(options)));
  return `#/${view}${name && "/"}${encodeURIComponent(name)}${query && "?"}${query}`;
}

// The current address with some options changed. A blank one is dropped.
export function hrefWith(changes) {
  const {view, name, options} = currentAddress();
  return href(view, name, {...options, ...changes});
}
