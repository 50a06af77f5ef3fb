// Strings become text nodes here, and nothing is ever parsed as markup.

export const byId = (id) => document.getElementById(id);

/** `el("p.note", "text", child)`. Lists are flattened, and `false` and `null` are left out. */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  node.append(...present(children));
  return node;
}

export function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) node.setAttribute(name, value);
  }
  return node;
}

/** The page's security policy forbids a `style` attribute, but not this. */
export function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

/** Changes only what differs, so that the focus and a selection survive, and a notice is read once. */
export function fill(id, ...children) {
  const focused = document.activeElement;
  const row = focused.closest("tr");
  patchChildren(byId(id), el("div", children));
  // A node loses the focus when it is moved. If it has gone, its row keeps the focus.
  const heir = focused.isConnected ? focused : row?.querySelector("button");
  if (heir !== document.activeElement) heir?.focus({ preventScroll: true });
}

/** `fill` keeps the node that has this key, wherever it moves among its siblings. */
export const keyed = (key, node) => withAttributes(node, { "data-key": key });

/** `tone` is `good`, `warn`, `bad` or `idle`. */
export const badge = (tone, text) => el(`span.badge.${tone}`, text);

export const notice = (tone, headline, ...details) =>
  el(`div.notice.${tone}`, el("b", headline), " ", details);

export const empty = (text) => el("p.empty", text);

/** The detector's messages set commands between backticks. */
export const prose = (text) => text.split("`").map((part, n) => (n % 2 ? el("code", part) : part));

/** A click calls the handler that `onAction` has for `action`, with `value`. */
export function button(spec, label, action, value, attributes = {}) {
  const data = { type: "button", "data-action": action, "data-value": value };
  return withAttributes(el(`button${spec}`, label), { ...data, ...attributes });
}

export function onAction(handlers) {
  document.addEventListener("click", ({ target }) => {
    const { action, value } = target.closest("[data-action]")?.dataset ?? {};
    handlers[action]?.(value);
  });
}

/** `columns` maps each heading to the function that gives a row's cell. Rows with buttons need `keyOf`. */
export function table(columns, rows, { keyOf, headingCell = (heading) => el("th", heading) } = {}) {
  // On a phone a row is stacked, and each cell shows its own heading.
  const cells = (row) =>
    Object.entries(columns).map(([heading, cellOf]) =>
      withAttributes(el("td", cellOf(row)), { "data-heading": heading }),
    );
  const body = rows.map((row) => keyed(keyOf?.(row), el("tr", cells(row))));
  const head = el("tr", Object.keys(columns).map(headingCell));
  return el("table", el("thead", head), el("tbody", body));
}

function present(children) {
  return children.flat(Infinity).filter((child) => child !== false && child != null);
}

function patchChildren(parent, model) {
  const keyOf = (node, n) => node.dataset?.key ?? n;
  const olds = new Map([...parent.childNodes].map((old, n) => [keyOf(old, n), old]));
  const nodes = [...model.childNodes].map((node, n) => {
    const old = olds.get(keyOf(node, n));
    olds.delete(keyOf(node, n));
    return old ? patch(old, node) : node;
  });
  const kept = new Set(nodes);
  [...parent.childNodes].forEach((old) => kept.has(old) || old.remove());
  nodes.forEach((node, n) => node === parent.childNodes[n] || parent.insertBefore(node, parent.childNodes[n]));
}

/** Returns `old`, made to look like `node`, or else `node` itself. */
function patch(old, node) {
  if (old.isEqualNode(node)) return old;
  if (old.nodeName !== node.nodeName || node instanceof Text) return node;
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    if (name === "style") old.style.cssText = node.style.cssText;
    else if (node.hasAttribute(name)) old.setAttribute(name, node.getAttribute(name));
    else if (name !== "open") old.removeAttribute(name);
  }
  patchChildren(old, node);
  return old;
}
