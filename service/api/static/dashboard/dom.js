// DOM helpers. User-supplied text enters the document only as text nodes, through this module.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Wrap a slot, ad or class id in <bdi>, so that bidirectional text cannot reorder its context. */
export const createIdElement = (id) => createElement("bdi", { className: "id" }, String(id));

/** A button that opens the explanation of `ad`. main.js handles its clicks. */
export function createAdButton(ad, label = ad) {
  const button = createElement("button", { className: "ad", title: ad }, createIdElement(label));
  button.dataset.ad = ad;
  return button;
}

/** Each cell is a child, or an array of children. The first column holds the row headers. */
export function createTableRows(columnNames, rows) {
  const createCell = (tag, properties, cell) => createElement(tag, properties, ...[cell].flat());
  return [
    columnNames.map((name) => createCell("th", { scope: "col" }, name)),
    ...rows.map(([header, ...cells]) => [
      createCell("th", { scope: "row" }, header),
      ...cells.map((cell) => createCell("td", {}, cell)),
    ]),
  ].map((cells) => createElement("tr", {}, ...cells));
}

/** Replace only the nodes that differ, so that a refresh preserves clicks, focus and selection. */
export function setChildren(id, ...children) {
  const currentNode = getElement(id);
  const newNode = currentNode.cloneNode();
  newNode.append(...children);
  patchNode(currentNode, newNode);
}

function patchNode(currentNode, newNode) {
  const children = [...newNode.childNodes];
  if (!currentNode.cloneNode().isEqualNode(newNode.cloneNode())) currentNode.replaceWith(newNode);
  else if (currentNode.childNodes.length !== children.length)
    currentNode.replaceChildren(...children);
  else children.forEach((child, index) => patchNode(currentNode.childNodes[index], child));
}

export function setVisible(id, isVisible) {
  getElement(id).hidden = !isVisible;
}

/** Set the element's children, and hide the element if `children` is empty. */
export function setNotice(id, ...children) {
  setChildren(id, ...children);
  setVisible(id, children.length > 0);
}
