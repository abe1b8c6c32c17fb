// All text passes through here on its way to the page, so that it follows the browser's language.
// The English is the key. A translation has {0} and {1} where the English has its first and second {}.

import {remembered} from './memory.js';

const preferred = [remembered('language'), ...navigator.languages].map(tag => tag?.split('-')[0]).find(tag => tag === 'en' || tag === 'zh');
export const language = preferred === 'zh' ? 'zh-CN' : 'en';

const load = async name => (language === 'en' ? {} : (await fetch(`${name}.${language}.json`)).json());
const [pageWords, nodeWords] = await Promise.all([load('pages'), load('nodes')]);

// t is a tag for a template: t`Moved ${count} to ${link}`. It gives a string or, if a value is an element, a list of children.
export function t(pieces, ...values) {
  const english = pieces.join('{}'), translation = pageWords[english];
  if (language !== 'en' && !translation) console.warn(`No translation of "${english}"`);
  const parts = translation
    ? translation.split(/\{(\d)\}/).map((piece, i) => (i % 2 ? values[piece] : piece))
    : pieces.flatMap((piece, i) => (i < values.length ? [piece, values[i]] : [piece]));
  return parts.some(part => typeof part === 'object') ? parts : parts.join('');
}

// A node writes its findings and refusals in English, for logs and commands too, so they are recognised by their form.
// {0} is a name, a number, a quotation or a list of those, and stays as it is. {*0} is a phrase, and is translated in its turn.
const name = String.raw`(?:"(?:[^"\\]|\\.)*"|\S+)`;
const forms = Object.entries(nodeWords).sort(([a], [b]) => b.length - a.length).map(([english, translation]) => {
  // A phrase at the start does not reach back over the reasons before it.
  const phrase = i => (i === 0 && english.startsWith('{}') ? '((?:(?!; ).)+?)' : '(.+?)');
  const gap = i => (translation.includes(`{*${i}}`) ? phrase(i) : `(${name}(?:, ${name})*?)`);
  const pieces = english.split('{}').map(piece => piece.replace(/[$()*+.?[\\\]^{|}]/g, String.raw`\$&`));
  return {pattern: new RegExp(`^${pieces.map((piece, i) => (i ? gap(i - 1) : '') + piece).join('')}$`, 's'), translation};
});

// recognised translates a text that has one form, which may have been made a sentence, or count 1 of a noun.
function recognised(text) {
  const asPhrase = text.endsWith('.') && text[0].toLowerCase() + text.slice(1, -1);
  for (const [candidate, ending] of [[text, ''], [asPhrase, '。'], [text.startsWith('1 ') && `${text}s`, '']]) {
    for (const {pattern, translation} of candidate ? forms : []) {
      const values = pattern.exec(candidate)?.slice(1);
      if (values) return translation.replace(/\{(\*?)(\d)\}/g, (_, isPhrase, i) => (isPhrase ? told(values[i]) : values[i])) + ending;
    }
  }
}

const joints = {'. ': '', '; ': '；', ': ': '：'};

// told translates what a node has written, which may be several sentences or reasons in a row.
// What has no known form, such as an error of the system, stays in English.
export function told(text) {
  if (!text || !forms.length) return text;
  const whole = recognised(text);
  if (whole) return whole;
  const cuts = [...text.matchAll(/[.;:] /g)].map(({0: joint, index}) => ({joint, head: text.slice(0, joint === '. ' ? index + 1 : index), rest: text.slice(index + 2)}));
  // A colon binds more closely than the other joints, so it is cut last.
  for (const {joint, head, rest} of cuts.toSorted((a, b) => (a.joint === ': ') - (b.joint === ': '))) {
    const translated = recognised(head);
    if (translated) return translated + joints[joint] + told(rest);
  }
  return cuts.length ? text.slice(0, -cuts[0].rest.length) + told(cuts[0].rest) : text;
}
