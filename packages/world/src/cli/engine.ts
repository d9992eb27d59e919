// Changes to the SDK's QuickJS engine, without which a large run takes quadratic time.

/** For each event, the engine searches a list of everything that the run has begun. This gives it an index. */
const indexedSearch = {
  from: `var __p=globalThis.__pending.find(\${predicate});`,
  to: `var __x=globalThis.__hearthIndex??={seen:0,ops:new Map()};
  for(var __a=globalThis.__pending;__x.seen<__a.length;__x.seen++){
    var __o=__a[__x.seen],__l=__x.ops.get(__o.correlationId);
    if(__l)__l.push(__o);else __x.ops.set(__o.correlationId,[__o]);
  }
  var __p=__x.ops.get(\${cidJs})?.find(\${predicate});`,
};

/**
 * Each new step adds the same key to two tables. QuickJS shares one list of keys between objects
 * that are alike, so it compares and copies the whole list for each step. Another prototype makes them unlike.
 */
const unlikeTables = {
  from: "globalThis.__awaitedCids = {};",
  to: "globalThis.__awaitedCids = Object.create(null);",
};

export const changes = [indexedSearch, unlikeTables];

/** An SDK that lacks a change's text is left without that change, and is only slower. */
export function speedUp(source: string): string {
  return changes.reduce((text, { from, to }) => text.replace(from, () => to), source);
}
