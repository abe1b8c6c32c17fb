// A message's body: as text if it is text, and otherwise as hex.

import {fromBase64} from './api.js';
import {h} from './dom.js';
import {bytes} from './format.js';
import {repaint} from './live.js';
import {badge, dim} from './parts.js';
import {t} from './words.js';

const maxHexBytes = 64 << 10;
const maxIndent = 32;

// decode leaves text undefined unless it is UTF-8 without control characters. A body
// that was cut short may end inside a character.
function decode(letter) {
  const raw = fromBase64(letter.body);
  try {
    const text = new TextDecoder('utf-8', {fatal: true}).decode(raw, {stream: raw.length < letter.bodyBytes});
    return {raw, text: /[\0-\x08\x0b\x0c\x0e-\x1f\x7f]/.test(text) ? undefined : text};
  } catch {
    return {raw};
  }
}

const hex = raw => Array.from(raw, byte => byte.toString(16).padStart(2, '0')).join(' ');

function dump(raw) {
  const lines = [];
  for (let at = 0; at < raw.length; at += 16) {
    const line = raw.subarray(at, at + 16), printable = String.fromCharCode(...line.map(byte => (byte >= 32 && byte < 127 ? byte : 46)));
    lines.push(`${at.toString(16).padStart(8, '0')}  ${hex(line).padEnd(47)}  ${printable}`);
  }
  return lines.join('\n');
}

// indented changes only the spaces of JSON: parsing it would round long numbers.
function indented(text) {
  try {
    if (typeof JSON.parse(text) !== 'object') return undefined;
  } catch {
    return undefined;
  }
  let depth = 0;
  const newLine = step => '\n' + '  '.repeat(Math.min((depth += step), maxIndent));
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, token => {
    if (token === '{' || token === '[') return token + newLine(1);
    if (token === '}' || token === ']') return newLine(-1) + token;
    return token === ',' ? token + newLine(0) : token === ':' ? ': ' : token.trim();
  });
}

export function preview(letter) {
  const {raw, text} = decode(letter);
  return text === undefined ? [badge(t`hex`), ' ', h('code', hex(raw.subarray(0, 32)))] : h('code', text);
}

const formLabels = {Text: t`Text`, JSON: t`JSON`, Hex: t`Hex`};

function size({bodyBytes, bodyBytesAtLeast}, shownBytes, isBinary) {
  const whole = bodyBytesAtLeast ? t`at least ${bytes(bodyBytes)}` : bytes(bodyBytes);
  const part = shownBytes < bodyBytes ? t`The first ${bytes(shownBytes)} of ${whole}` : whole;
  return isBinary ? t`${part}, binary` : part;
}

// bodyCard returns a function that draws a body, and remembers the form chosen for it.
export function bodyCard() {
  let chosen;
  return letter => {
    const {raw, text} = decode(letter), json = text && indented(text);
    const forms = [text !== undefined && 'Text', json && 'JSON', 'Hex'].filter(Boolean), form = chosen ?? (json ? 'JSON' : forms[0]);
    const shown = form === 'Hex' ? raw.subarray(0, maxHexBytes) : raw;
    const choose = name => () => {
      chosen = name;
      repaint();
    };
    return h('section.card.body', {'aria-label': t`Body`},
      h('header',
        h('div.row', h('h2', t`Body`), dim(size(letter, shown.length, text === undefined))),
        h('div.row', forms.map(name => h('button.small', {'aria-pressed': String(name === form), onclick: choose(name)}, formLabels[name])))),
      h(form === 'Hex' ? 'pre.hex' : 'pre', {tabindex: 0}, form === 'Hex' ? dump(shown) : form === 'JSON' ? json : text));
  };
}
