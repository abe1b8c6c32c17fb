// Where is order 42?

import {ask} from './api.js';
import {preview} from './body.js';
import {fill, h} from './dom.js';
import {count, plural, zone} from './format.js';
import {holdBadge} from './hold.js';
import {live, reload} from './live.js';
import {badge, dim, empty, field, heading, none, select, settled, stamp, table} from './parts.js';
import {here, href, letterHref, varied} from './place.js';
import {t} from './words.js';

const spans = [['', t`Any time`], ['15', t`The last 15 minutes`], ['60', t`The last hour`], ['1440', t`The last 24 hours`], ['between', t`Between…`]];

// A message that is in no queue goes by its offset id, since a second send of it may have fared otherwise.
const placeOf = letter => (letter.hold ? href('messages', `${letter.brokerName}:${letter.offsetId}`) : letterHref(letter));

export const letterLink = letter => h('a', {href: placeOf(letter)}, stamp(letter.storedMs));
export const keys = letter => letter.keys.join(' ') || none();

// wanted is how many letters the URL asks for, and more the way to ask for the most.
export const wanted = () => (here().query.all ? 1000 : 50);
export const more = (answer, noun, advice) => h('footer', h('span', tally(answer, noun, advice)),
  answer.more && !here().query.all && h('a.button.small', {href: varied({all: 1})}, t`Show up to 1,000`));

function tally({letters, more, missing}, noun, advice) {
  if (more) return [t`The newest ${count(letters.length)}.`, ' ', here().query.all ? advice : t`There are older ones.`];
  return missing.length ? t`At least ${plural(letters.length, noun)}` : plural(letters.length, noun);
}

export function search() {
  const {query} = here();
  return [
    heading(t`Messages`),
    form(query),
    query.q?.trim() || query.topic || query.span ? live(signal => find(query, signal), answer => results(answer, query), 0)
      : h('div.card', empty(t`Find a message`, t`Give its key, such as an order number, or its id. Or give only a topic or a time, to see the latest messages.`)),
  ];
}

function form(query) {
  const suggestions = h('datalist', {id: 'topics'});
  const suggest = search => ask('ListTopics', {page: {search, count: 12}, namesOnly: true}).catch(() => ({topics: []})) // the search itself reports a failure
    .then(({topics}) => fill(suggestions, topics.map(({name}) => h('option', {value: name}))));
  const moment = name => h('input', {name, type: 'datetime-local', step: 1, value: query[name]});
  const range = h('div.row', {hidden: query.span !== 'between'}, field(t`From (${zone})`, moment('from')), field(t`To`, moment('to')));

  function onsubmit(event) {
    event.preventDefault();
    const {q, topic, span, from, to} = Object.fromEntries(new FormData(event.target));
    const target = href('messages', '', {q: q.trim(), topic: topic.trim(), span, ...(span === 'between' && {from, to})});
    if (location.hash === target) reload();
    else location.hash = target;
  }

  return h('form.card.row.fields', {role: 'search', 'aria-label': t`Messages`, onsubmit},
    field(t`Key or id`, h('input', {name: 'q', value: query.q, placeholder: t`Such as order-42`, autocomplete: 'off', spellcheck: 'false'})),
    field(t`Topic`, h('input', {name: 'topic', value: query.topic, list: 'topics', placeholder: t`Any topic`, autocomplete: 'off', spellcheck: 'false',
      onfocus: ({target}) => suggest(target.value), oninput: settled(suggest)})),
    field(t`Stored at`, select({name: 'span', onchange: ({target}) => (range.hidden = target.value !== 'between')}, query.span, spans)),
    range, suggestions, h('button.primary', t`Search`));
}

// find tries the text as a key and as an id, the likelier first.
async function find({q: typed = '', topic, span, from, to}, signal) {
  const q = typed.trim();
  const request = {topic, maxLetters: wanted(), fromMs: span > 0 ? Date.now() - span * 60000 : +new Date(from) || 0, toMs: +new Date(to) + 999 || 0};
  if (request.toMs && request.fromMs > request.toMs) throw Object.assign(new Error(t`“From” is later than “To”.`), {code: 'BAD_REQUEST'});
  const [first, second] = /^[0-9a-f]{32,}$/i.test(q) ? ['id', 'key'] : ['key', 'id'];
  const answer = await ask('FindLetters', {...request, [first]: q}, signal);
  return answer.letters.length || !q ? answer : ask('FindLetters', {...request, [second]: q}, signal);
}

function nothing({missing, more}, q = '') {
  if (missing.length || more) return empty(t`Cannot tell`, t`Not everything could be searched, so there may be such a message.`);
  return empty(t`No message found`, !q.trim() ? t`None is kept from that time.`
    : /\s/.test(q.trim()) ? t`A key has no spaces. Give one key, exactly as the producer set it.`
    : t`A key must match exactly, in its case too. A message that has expired is not listed.`);
}

function state({topic, hold, pastRetention}) {
  if (hold?.state === 'DELAYED') return [topic.startsWith('%RETRY%') ? badge(t`Failing`, 'warn') : holdBadge(hold), h('div.dim', t`Due at ${stamp(hold.dueMs)}`)];
  if (hold) return holdBadge(hold);
  if (pastRetention) return badge(t`Kept for a consumer`, 'accent');
  if (topic.startsWith('%DLQ%')) return badge(t`Dead letter`, 'bad');
  return topic.startsWith('%RETRY%') ? badge(t`Retry`, 'warn') : dim(t`In its queue`);
}

// A copy that retention has made is stored long after it was sent.
const storedAt = letter => [letterLink(letter), letter.hold?.carried && letter.bornMs > 0 && h('div.dim', t`Sent at ${stamp(letter.bornMs)}`)];

function results(answer, {q}) {
  if (!answer.letters.length) return h('div.card', nothing(answer, q));
  return h('div.card', table(answer.letters,
    [t`Stored at`, storedAt],
    [t`Topic`, letter => letter.topic, 'name'],
    [t`State`, state, 'prose'],
    [t`Keys`, keys, 'name'],
    [t`Tag`, letter => letter.tag || none(), 'name'],
    [t`Body`, preview, 'wide']), more(answer, 'message', t`Narrow the time to see older ones.`));
}
