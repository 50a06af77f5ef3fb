// Strings become text nodes here, and nothing is ever parsed as markup.

export const byId = (id) => document.getElementById(id);

/** `el("p.note", "text", child)`. Lists are flattened, and `false` and `null` are left out. */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...present(children));
  return node;
}

/** The page's security policy forbids a `style` attribute, but not this. */
export function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

/** Leaves alone what has not changed, so that a selection survives and a notice is read once. */
export function fill(id, ...children) {
  const parent = byId(id);
  const nodes = present(children);
  if (nodes.length !== parent.children.length) return parent.replaceChildren(...nodes);
  [...parent.children].forEach((old, n) => old.isEqualNode(nodes[n]) || old.replaceWith(nodes[n]));
}

/** `tone` is `good`, `warn`, `bad` or `idle`. */
export const badge = (tone, text) => el(`span.badge.${tone}`, text);

export const empty = (text) => el("p.empty", text);

/** `columns` maps each heading to the function that gives a row's cell. */
export function table(columns, rows) {
  const headings = Object.keys(columns).map((heading) => el("th", heading));
  const cells = (row) =>
    Object.entries(columns).map(([heading, cellOf]) => {
      const cell = el("td", cellOf(row));
      // On a phone a row is stacked, and each cell shows its own heading.
      cell.dataset.heading = heading;
      return cell;
    });
  const body = rows.map((row) => el("tr", cells(row)));
  return el("table", el("thead", el("tr", headings)), el("tbody", body));
}

function present(children) {
  return children.flat(Infinity).filter((child) => child !== false && child != null);
}
