// Elements are made only here. A string becomes a text node, and is never parsed.

const svgTags = new Set(['svg', 'g', 'path', 'line', 'rect', 'text']);
const handlers = ['onclick', 'onpointermove', 'onpointerleave'];

// h makes an element: h('a.button', {href}, 'Next'). The attributes may be left out.
// Children may be nested in arrays, and those that are false, null or '' are dropped.
export function h(name, ...children) {
  const [tag, ...classes] = name.split('.');
  const element = svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  for (const kind of classes.filter(Boolean)) element.classList.add(kind);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith('on')) element[key] = value;
    else if (value !== false && value != null) element.setAttribute(key, value === true ? '' : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
  return element;
}

// fill gives an element new children. It changes only what differs, so that focus,
// selection and scrolling survive a refresh.
export function fill(element, ...children) {
  patchChildren(element, h('div', children));
}

// identity says what a node stands for. A row is known by its controls, and a control by what it leads to or is called.
function identity(node) {
  if (node.nodeType === Node.TEXT_NODE) return '';
  if (node.matches('tr, li')) return [node.nodeName, ...Array.from(node.querySelectorAll('a, button'), identity)].join('\n');
  const name = node.getAttribute('aria-label') ?? node.getAttribute('href') ?? (node.matches('button') ? node.textContent : '');
  return `${node.nodeName} ${node.classList[0]} ${name}`;
}

// patchChildren reuses a node only for the same thing, so the focus stays with the message that had it.
function patchChildren(shown, wanted) {
  const unused = Map.groupBy(shown.childNodes, identity);
  const nodes = [...wanted.childNodes].map(node => {
    const present = unused.get(identity(node))?.shift();
    if (present) patch(present, node);
    return present ?? node;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = shown.firstChild;
  for (const node of nodes) {
    // A node that is moved loses the focus, so the others go round the one that has it.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else shown.insertBefore(node, next);
  }
}

function patch(shown, wanted) {
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
  } else {
    for (const name of shown.getAttributeNames()) {
      if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const {name, value} of wanted.attributes) {
      if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    }
    for (const name of handlers) shown[name] = wanted[name];
    patchChildren(shown, wanted);
  }
}
