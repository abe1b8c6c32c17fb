// What the dialogs for topics and groups share. A check returns what was typed as a request
// takes it, or throws a sentence that names the field.

import {dialog} from './dialog.js';
import {fill, h} from './dom.js';
import {count, sentence} from './format.js';
import {missing} from './live.js';
import {field, select} from './parts.js';
import {t} from './words.js';

export const maxQueues = 131072;

export const input = (name, value = '', placeholder = '') => h('input', {name, value, placeholder, autocomplete: 'off', spellcheck: 'false'});

export function checkName(text, maxLength) {
  const name = text.trim(), [wrong] = name.match(/[^\w%|-]/u) ?? [];
  if (!name) throw new Error(t`Give it a name.`);
  if (/\s/.test(name)) throw new Error(t`A name cannot have spaces in it. Use hyphens or underscores.`);
  if (wrong) throw new Error(t`A name cannot have “${wrong}” in it. Use the letters a to z, digits, hyphens and underscores.`);
  if (name.length > maxLength) throw new Error(t`A name has up to ${maxLength} characters, and this one has ${name.length}.`);
  return name;
}

export function checkWhole(label, text, least, most) {
  if (/^\d+$/.test(text.trim()) && +text >= least && +text <= most) return +text;
  throw new Error(t`“${label}” takes a whole number from ${count(least)} to ${count(most)}.`);
}

const unitMs = {d: 86400000, h: 3600000, m: 60000, s: 1000, ms: 1};
const term = /(\d+(?:\.\d+)?)\s*(ms|[dhms])\s*/g;

// parseSpan reads a length of time as the commands take it, such as 1h30m. It gives milliseconds, or NaN.
export function parseSpan(text) {
  text = text.trim();
  if (!text || text.replace(term, '')) return NaN;
  return Math.round(Array.from(text.matchAll(term)).reduce((ms, [, amount, unit]) => ms + amount * unitMs[unit], 0));
}

// spanText is the reverse of parseSpan.
export function spanText(ms) {
  let text = '', left = +ms;
  for (const [unit, length] of Object.entries(unitMs)) {
    if (left >= length) text += `${Math.floor(left / length)}${unit}`;
    left %= length;
  }
  return text || '0s';
}

export function checkSpan(label, text, leastMs, mostMs) {
  const ms = parseSpan(text);
  if (ms >= leastMs && ms <= mostMs) return ms;
  throw new Error(t`“${label}” takes a length of time from ${spanText(leastMs)} to ${spanText(mostMs)}, with a unit: s, m, h or d.`);
}

// loadedDialog is a dialog that first loads what it is about, so that what it says is fresh. draw and submit get that answer.
export function loadedDialog({title, action, load, draw, submit, onchange}) {
  const content = h('div.stack', h('p.dim', t`Loading…`));
  let answer;
  const {confirm} = dialog({title, action, content, onchange, submit: values => submit(values, answer)});
  confirm.disabled = true;
  load().then(loaded => {
    answer = loaded;
    confirm.disabled = false;
    content.replaceChildren(h('div.stack', missing(answer.missing), draw(answer)));
    content.querySelector('input, select')?.focus();
  }, failure => fill(content, h('p.notice.bad', {role: 'alert'}, sentence(failure.message))));
}

// deletionDialog says what will go, and deletes it only once its name has been typed.
export const deletionDialog = ({title, name, load, describe, remove}) => loadedDialog({
  title,
  action: t`Delete`,
  load,
  draw: answer => [describe(answer), field(t`Type its name to confirm`, input('name'), t`This cannot be undone.`)],
  async submit(values) {
    if (values.name.trim() !== name) throw new Error(t`That is not its name, so nothing was deleted.`);
    await remove();
    return true;
  },
});

// settingsDialog changes settings that each broker keeps for itself. It lists what would change, and sends only that.
// settings gives, for each: its name and label, a hint, its options if it has any, its text on a broker, and check,
// which turns a text into fields of the request. warn gives notices for a request and the brokers that it goes to.
export function settingsDialog({title, load, brokersOf, settings, warn, save}) {
  const controls = h('div.settings'), effects = h('div.stack', {role: 'status'});
  let all, chosen, rows;

  function choose(name) {
    chosen = all.filter(broker => !name || broker.name === name);
    // A setting has no present text if the brokers differ in it.
    rows = settings(chosen).map(setting => {
      const texts = new Set(chosen.map(setting.text)), present = texts.size === 1 ? [...texts][0] : undefined;
      const control = setting.options ? select({name: setting.name}, present ?? '', present === undefined ? [['', t`Differs between brokers`], ...setting.options] : setting.options)
        : input(setting.name, present, present === undefined ? t`Differs between brokers` : setting.placeholder);
      return {...setting, present, control};
    });
    controls.replaceChildren(...rows.map(row => field(row.label, row.control, row.hint)));
    fill(effects);
  }

  const changed = () => rows.filter(row => row.control.value.trim() !== (row.present ?? ''));
  const request = () => Object.assign({}, ...changed().map(row => row.check(row.control.value.trim(), row.label)));
  const shown = row => row.control.selectedOptions?.[0].text ?? (row.control.value.trim() || row.placeholder);

  function onchange({target}) {
    if (target.name === 'brokerName') return choose(target.value);
    try {
      const warnings = warn(request(), chosen), names = chosen.map(broker => broker.name).join(', ');
      fill(effects, changed().length > 0 && h('div.notice.accent', h('strong', t`This changes on ${names}:`), changed().map(row => h('p', t`${row.label}: ${shown(row)}`))),
        warnings.length > 0 && h('div.notice.warn', warnings.map(text => h('p', text))));
    } catch {
      fill(effects); // it may be half typed, and Save says what is wrong
    }
  }

  loadedDialog({
    title,
    action: t`Save`,
    load,
    onchange,
    draw(answer) {
      all = brokersOf(answer);
      choose('');
      const options = [['', t`All`], ...all.map(({name}) => [name, name])];
      return [(all.length > 1 || answer.missing.length > 0) && field(t`Brokers`, select({name: 'brokerName'}, '', options),
        answer.missing.length > 0 && t`While a broker is away, choose one that is up.`), controls, effects];
    },
    async submit({brokerName}) {
      if (!changed().length) throw new Error(t`Nothing is changed yet.`);
      await save({...request(), brokerName});
      return true;
    },
  });
}
