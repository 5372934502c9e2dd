/*
 * ranges.c
 *		Comparing the checksums of two sides, and narrowing a difference down to ranges of the key.
 *
 * Each round samples keys in the ranges that differ, cuts them there, and keeps the slices that
 * still differ.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/date.h"
#include "utils/timestamp.h"

#include "job/ranges.h"
#include "net/remote.h"
#include "postgres/digest.h"

#define MAX_ROUNDS 5

/* What Spanner's limit on function calls leaves for bounds, and what each takes of it. */
#define CALLS_FOR_BOUNDS 400
#define CALLS_FOR_BOUND(nkeys) (8 * (nkeys) -5)

/* More keys are sampled than used, so that slices come out even. */
#define OVERSAMPLING 8

/* The start of a key is as good a bound. */
#define MAX_BOUND_BYTES 256

static void
add_tallies(const Probe *probe, Tally *tallies)
{
	(probe->side->engine == SIDE_LOCAL ? digest_tally : checksum_sql_tally)(probe, tallies);
}

static const Slicing whole = {NIL, (bool[]){true, true}};

int64
ranges_count(const Side *side)
{
	Tally tallies[2] = {0};

	add_tallies(&(Probe){side, NIL, NIL, &whole}, tallies);
	return tallies[0].rows;
}

/* A range for each slice. */
static KeyRange *
compare_slices(const Pairing *pairing, const Slicing *slicing, bool by_key)
{
	int count = SLICE_COUNT(slicing);
	KeyRange *ranges = palloc0(sizeof(KeyRange) * count);

	for (int group = 0; group < list_length(pairing->groups[END_SOURCE]); group++)
	{
		Tally *tallies[ENDS];

		for (End end = 0; end < ENDS; end++)
		{
			tallies[end] = palloc0(sizeof(Tally) * count);
			add_tallies(&(Probe){pairing->sides[end], list_nth(pairing->groups[end], group),
								 by_key ? pairing->keys[end] : NIL, slicing},
						tallies[end]);
			for (int i = 0; i < count; i++)
				ranges[i].rows[end] = tallies[end][i].rows;
		}
		for (int i = 0; i < count; i++)
			ranges[i].differs |= tallies[END_SOURCE][i].rows != tallies[END_TARGET][i].rows ||
								 tallies[END_SOURCE][i].sum != tallies[END_TARGET][i].sum;
	}
	for (int i = 0; i < count - 2; i++)
		ranges[i].before = ranges[i + 1].from = list_nth(slicing->bounds, i);
	ranges[count - 1].is_nulls = true;
	return ranges;
}

KeyRange *
ranges_compare_all(const Pairing *pairing)
{
	return compare_slices(pairing, &whole, false);
}

static int
compare_keys(const void *a, const void *b, void *terms)
{
	return checksum_compare_keys(terms, lfirst((const ListCell *) a), lfirst((const ListCell *) b));
}

/* Sorts them, and drops repeats. */
static List *
order_keys(List *terms, List *keys)
{
	List *distinct = NIL;
	ListCell *cell;

	if (keys != NIL)
		qsort_arg(keys->elements, keys->length, sizeof(ListCell), compare_keys, terms);
	foreach(cell, keys)
	{
		if (distinct == NIL || checksum_compare_keys(terms, llast(distinct), lfirst(cell)) != 0)
			distinct = lappend(distinct, lfirst(cell));
	}
	return distinct;
}

/* Whether the slice that starts at `key`, which is NIL for the first, lies in the range. */
static bool
starts_within(List *terms, List *key, const KeyRange *range)
{
	if (key == NIL)
		return range->from == NIL;
	return (range->from == NIL || checksum_compare_keys(terms, key, range->from) >= 0) &&
		   (range->before == NIL || checksum_compare_keys(terms, key, range->before) < 0);
}

/* Wants just the rows of `ranges`, cut further at `keys`. */
static Slicing
slice(List *terms, List *ranges, List *keys, bool wants_nulls)
{
	Slicing slicing;
	ListCell *cell;

	foreach(cell, ranges)
	{
		const KeyRange *range = lfirst(cell);

		keys = range->from != NIL ? lappend(keys, range->from) : keys;
		keys = range->before != NIL ? lappend(keys, range->before) : keys;
	}
	slicing.bounds = order_keys(terms, keys);
	slicing.is_wanted = palloc0(sizeof(bool) * SLICE_COUNT(&slicing));
	for (int i = 0; i <= list_length(slicing.bounds); i++)
	{
		foreach(cell, ranges)
			slicing.is_wanted[i] |=
				starts_within(terms, i > 0 ? list_nth(slicing.bounds, i - 1) : NIL, lfirst(cell));
	}
	slicing.is_wanted[SLICE_COUNT(&slicing) - 1] = wants_nulls;
	return slicing;
}

static List *
shorten(List *key)
{
	ListCell *cell;

	foreach(cell, key)
		lfirst(cell) = pnstrdup(lfirst(cell),
								pg_encoding_mbcliplen(PG_UTF8, lfirst(cell),
													  (int) strlen(lfirst(cell)), MAX_BOUND_BYTES));
	return key;
}

/* At most `count` keys, evenly spread over the ranges' rows on the side that has more. */
static List *
sample_keys(const Pairing *pairing, List *ranges, int count)
{
	List *terms = pairing->keys[END_SOURCE];
	Slicing slicing = slice(terms, ranges, NIL, false);
	int64 rows[ENDS] = {0};
	End end;
	Probe probe;
	List *keys;
	List *chosen = NIL;
	ListCell *cell;

	foreach(cell, ranges)
	{
		for (end = 0; end < ENDS; end++)
			rows[end] += ((KeyRange *) lfirst(cell))->rows[end];
	}
	end = rows[END_TARGET] > rows[END_SOURCE] ? END_TARGET : END_SOURCE;
	probe =
		(Probe){pairing->sides[end], linitial(pairing->groups[end]), pairing->keys[end], &slicing};
	keys = (probe.side->engine == SIDE_LOCAL ? digest_sample : checksum_sql_sample)(
		&probe, Max(rows[end] / count / OVERSAMPLING, 1), 3 * count * OVERSAMPLING);

	keys = order_keys(terms, keys);
	count = Min(count, list_length(keys));
	for (int i = 0; i < count; i++)
		chosen = lappend(chosen, shorten(list_nth(keys, i * list_length(keys) / count)));
	return chosen;
}

/* Cutting a range tells no more if one side has none of it, or it is down to one row. */
static bool
is_settled(const KeyRange *range)
{
	int64 fewer = Min(range->rows[END_SOURCE], range->rows[END_TARGET]);
	int64 more = Max(range->rows[END_SOURCE], range->rows[END_TARGET]);

	return range->is_nulls || fewer == 0 || more == 1;
}

static bool
is_same_key(List *terms, List *a, List *b)
{
	return a == NIL || b == NIL ? a == b : checksum_compare_keys(terms, a, b) == 0;
}

static bool
has_range(List *terms, List *ranges, const KeyRange *range)
{
	ListCell *cell;

	foreach(cell, ranges)
	{
		if (is_same_key(terms, ((KeyRange *) lfirst(cell))->from, range->from) &&
			is_same_key(terms, ((KeyRange *) lfirst(cell))->before, range->before))
			return true;
	}
	return false;
}

static int
compare_ranges(const void *a, const void *b, void *terms)
{
	const KeyRange *first = lfirst((const ListCell *) a);
	const KeyRange *second = lfirst((const ListCell *) b);

	if (first->is_nulls || second->is_nulls)
		return first->is_nulls - second->is_nulls;
	if (first->from == NIL || second->from == NIL)
		return (first->from != NIL) - (second->from != NIL);
	return checksum_compare_keys(terms, first->from, second->from);
}

/* Sorts them, and makes one of those that touch. */
static List *
join_ranges(List *terms, List *ranges)
{
	List *joined = NIL;
	ListCell *cell;

	if (ranges != NIL)
		qsort_arg(ranges->elements, ranges->length, sizeof(ListCell), compare_ranges, terms);
	foreach(cell, ranges)
	{
		KeyRange *range = lfirst(cell);
		KeyRange *last = joined != NIL ? llast(joined) : NULL;

		if (last == NULL || range->is_nulls || !is_same_key(terms, last->before, range->from))
		{
			joined = lappend(joined, range);
			continue;
		}
		last->before = range->before;
		for (End end = 0; end < ENDS; end++)
			last->rows[end] += range->rows[end];
	}
	return joined;
}

List *
ranges_narrow(const Pairing *pairing, KeyRange *all)
{
	List *terms = pairing->keys[END_SOURCE];
	int bounds = CALLS_FOR_BOUNDS / CALLS_FOR_BOUND(list_length(terms));
	List *open = list_make1(all);
	List *settled = NIL;

	for (int round = 0; round < MAX_ROUNDS && open != NIL && 3 * list_length(open) <= bounds;
		 round++)
	{
		List *cut = open;
		Slicing slicing =
			slice(terms, cut, sample_keys(pairing, cut, bounds - 2 * list_length(cut)), round == 0);
		KeyRange *ranges = compare_slices(pairing, &slicing, true);
		bool has_cut = false;

		open = NIL;
		for (KeyRange *range = ranges; range < ranges + SLICE_COUNT(&slicing); range++)
		{
			if (range->differs && is_settled(range))
				settled = lappend(settled, range);
			else if (range->differs)
				open = lappend(open, range);
			has_cut |= range->differs && !has_range(terms, cut, range);
		}
		if (!has_cut)
			break;
	}
	return join_ranges(terms, list_concat(settled, open));
}

static const char *
describe_value(const Term *term, const char *text)
{
	int64 whole = strtoi64(text, NULL, 10);
	int days = POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE;
	LogicalKind kind = term->plan->type->kind;
	Span described;

	if (kind == LOGICAL_DATE)
		described = datum_text(datum_type(DATEOID, -1), DateADTGetDatum(whole - days));
	else if (kind == LOGICAL_TIME)
		described = datum_text(datum_type(TIMEOID, -1), TimeADTGetDatum(whole));
	else if (kind == LOGICAL_DATETIME || kind == LOGICAL_TIMESTAMP)
		described =
			datum_text(datum_type(kind == LOGICAL_DATETIME ? TIMESTAMPOID : TIMESTAMPTZOID, -1),
					   TimestampGetDatum(whole - days * USECS_PER_DAY));
	else
		return psprintf("%s%s", kind == LOGICAL_BYTES ? "\\" : "", remote_cstring(text));
	return pnstrdup(described.data, described.length);
}

char *
ranges_describe_key(const Pairing *pairing, List *key)
{
	StringInfo text = makeStringInfo();

	for (int i = 0; i < list_length(key); i++)
		appendStringInfo(text, "%s%s", i > 0 ? ", " : "",
						 describe_value(list_nth(pairing->keys[END_SOURCE], i), list_nth(key, i)));
	return key == NIL ? NULL : list_length(key) == 1 ? text->data : psprintf("(%s)", text->data);
}
