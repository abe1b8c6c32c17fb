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

function patchChildren(shown, wanted) {
  const present = [...shown.childNodes], fresh = [...wanted.childNodes];
  fresh.forEach((node, i) => (present[i] ? patch(present[i], node) : shown.append(node)));
  for (const node of present.slice(fresh.length)) node.remove();
}

function patch(shown, wanted) {
  if (shown.nodeName !== wanted.nodeName) {
    shown.replaceWith(wanted);
  } else if (shown.nodeType === Node.TEXT_NODE) {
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
