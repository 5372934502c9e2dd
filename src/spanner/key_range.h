/*
 * key_range.h
 *		Cutting a selection into ranges of a key, which mean the same in any snapshot and session.
 *
 * A bound is a list of SpannerParam for the key's first columns, or NIL for none.  Rows that agree
 * in those columns fall in one range, so the key need not be unique.
 */
#ifndef RIVET_SPANNER_KEY_RANGE_H
#define RIVET_SPANNER_KEY_RANGE_H

#include "spanner/selection.h"

/* Whether key_range_order() may find an order, if any will do.  Uses no network. */
extern bool key_range_may_have_order(const SpannerSource *source);

/*
 * The order in which the rows are stored, so that a range costs only its own rows; or NIL.  With
 * `any`, a query's "key" will do.
 */
extern List *key_range_order(const SpannerSource *source, bool any);

/* The bound that is `rows` rows past `after`, or NIL if there are not that many. */
extern List *key_range_end(const SpannerSelection *selection, List *order, List *after, int64 rows);

/* The rows past `after`, up to and including `upto`. */
extern SpannerQuery key_range_query(const SpannerSelection *selection, List *order, List *after,
									List *upto);

/* A bound in a bookmark's state.  Loading raises an error if it was stored for another order. */
extern char *key_range_store(const char *state, List *order, List *bound);
extern bool key_range_is_stored(const char *state);
extern List *key_range_load(const char *state, List *order);

#endif
