// Why is a message in no queue?

import {plural} from './format.js';
import {badge, stamp} from './parts.js';
import {t} from './words.js';

// For each state: its label, its tone, and what it means for a message with a given hold.
const holds = {
  DELAYED: [t`Delayed`, 'accent', ({dueMs}) => t`It is due at ${stamp(dueMs)}.`],
  UNDECIDED: [t`Undecided`, 'warn', ({checks}) => t`Its producer has neither committed it nor rolled it back, after ${plural(checks, 'check')}.`],
  ABANDONED: [t`Abandoned`, 'bad', ({checks}) => t`The broker has stopped asking its producer, after ${plural(checks, 'check')}. It waits for a decision by hand.`],
  RECALLED: [t`Recalled`, '', ({dueMs}) => t`It was sent for ${stamp(dueMs)}, and will never be delivered.`],
  ROLLED_BACK: [t`Rolled back`, '', () => t`Its transaction was rolled back, so it will never be delivered.`],
  SKIPPED: [t`Skipped`, '', () => t`A reset has skipped this retry.`],
  RELEASED: [t`Released since`, '', () => t`It became due, or was committed, after the time that was searched.`],
  UNKNOWN: [t`Not known`, 'warn', () => t`The broker cannot tell what has become of it.`],
};

export const holdBadge = ({state}) => badge(holds[state][0], holds[state][1]);
export const holdMeaning = hold => holds[hold.state][2](hold);
