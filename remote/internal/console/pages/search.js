// Where is order 42?

import {ask} from './api.js';
import {preview} from './body.js';
import {fill, h} from './dom.js';
import {count, plural, zone} from './format.js';
import {live, reload} from './live.js';
import {dim, empty, field, heading, none, select, settled, stamp, table} from './parts.js';
import {here, href, letterHref, varied} from './place.js';

const spans = [['', 'Any time'], ['15', 'The last 15 minutes'], ['60', 'The last hour'], ['1440', 'The last 24 hours'], ['between', 'Between…']];

export const letterLink = letter => h('a', {href: letterHref(letter)}, stamp(letter.storedMs));
export const keys = letter => letter.keys.join(' ') || none();

// wanted is how many letters the URL asks for, and more the way to ask for the most.
export const wanted = () => (here().query.all ? 1000 : 50);
export const more = (answer, noun, advice) => h('footer',
  answer.more ? `The newest ${count(answer.letters.length)}. ${here().query.all ? advice : 'There are older ones.'}` : plural(answer.letters.length, noun),
  answer.more && !here().query.all && h('a.button.small', {href: varied({all: 1})}, 'Show up to 1,000'));

export function search() {
  const {query} = here();
  return [
    heading('Messages'),
    form(query),
    query.q || query.topic ? live(signal => find(query, signal), answer => results(answer, query), 0)
      : h('div.card', empty('Find a message', 'Give its key, such as an order number, or its id. Or give only a topic, to see its latest messages.')),
  ];
}

function form(query) {
  const suggestions = h('datalist', {id: 'topics'});
  const suggest = search => ask('ListTopics', {page: {search, count: 12}, namesOnly: true}).catch(() => ({topics: []})) // the search itself reports a failure
    .then(({topics}) => fill(suggestions, topics.map(({name}) => h('option', {value: name}))));
  const moment = name => h('input', {name, type: 'datetime-local', step: 1, value: query[name]});
  const range = h('div.row', {hidden: query.span !== 'between'}, field(`From (${zone})`, moment('from')), field('To', moment('to')));

  function onsubmit(event) {
    event.preventDefault();
    const {q, topic, span, from, to} = Object.fromEntries(new FormData(event.target));
    const target = href('messages', '', {q: q.trim(), topic: topic.trim(), span, ...(span === 'between' && {from, to})});
    if (location.hash === target) reload();
    else location.hash = target;
  }

  return h('form.card.row.fields', {role: 'search', 'aria-label': 'Messages', onsubmit},
    field('Key or id', h('input', {name: 'q', value: query.q, placeholder: 'Such as order-42', autocomplete: 'off', spellcheck: 'false'})),
    field('Topic', h('input', {name: 'topic', value: query.topic, list: 'topics', placeholder: 'Any topic', autocomplete: 'off', spellcheck: 'false',
      onfocus: ({target}) => suggest(target.value), oninput: settled(suggest)})),
    field('Stored', select({name: 'span', onchange: ({target}) => (range.hidden = target.value !== 'between')}, query.span, spans)),
    range, suggestions, h('button.primary', 'Search'));
}

// find tries the text as a key and as an id, the likelier first.
async function find({q, topic, span, from, to}, signal) {
  const request = {topic, maxLetters: wanted(), fromMs: span > 0 ? Date.now() - span * 60000 : +new Date(from) || 0, toMs: +new Date(to) + 999 || 0};
  const [first, second] = /^[0-9a-f]{32,}$/i.test(q) ? ['id', 'key'] : ['key', 'id'];
  const answer = await ask('FindLetters', {...request, [first]: q}, signal);
  return answer.letters.length || !q ? answer : ask('FindLetters', {...request, [second]: q}, signal);
}

function results(answer, {q}) {
  if (!answer.letters.length) {
    return h('div.card', empty('No message found', !q ? 'The topic has none from that time.'
      : /\s/.test(q) ? 'A key has no spaces. Give one key, exactly as the producer set it.'
      : 'A key must match exactly. A message that is still delayed or in a transaction is not listed, nor one that has expired.'));
  }
  return h('div.card', table(answer.letters,
    ['Stored', letterLink],
    ['Topic', letter => letter.topic, 'name'],
    ['Keys', keys, 'name'],
    ['Tag', letter => letter.tag || none(), 'name'],
    ['Body', preview, 'wide'],
    ['Queue', letter => dim(`${letter.brokerName} / ${letter.queueId}`)],
    ['Offset', letter => dim(count(letter.queueOffset)), 'number']), more(answer, 'message', 'Narrow the time to see older ones.'));
}
