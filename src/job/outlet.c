/*
 * outlet.c
 *		One sink's share of a read: the source's rows, in the shape that this sink opened with.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "job/outlet.h"
#include "row/changes.h"
#include "row/step.h"

struct Outlet
{
	Delivery *delivery;
	Sink *sink;
	const ReadRequest *request;
	int64 deferred_rows;

	/* Where each of the sink's columns is in the source's row; NULL if all are in place. */
	int *places;
	int first_place; /* the columns of mode "changes" come before it */
	Row gathered;

	/* Only with dead letters. */
	Row lettered;
	int64 last_number;

	Datum op_names[ROW_TRUNCATE + 1];
	RowOp plain_op; /* of each row, unless the source is cdc */
	bool truncates_last;
	bool skips_truncate; /* the first copy of a cdc job, into a new log */

	/* What `gathered` has as its position. */
	int64 epoch;
	uint64 position;
};

static int
leading_columns(const Delivery *delivery)
{
	return delivery->route->sink->mode == MODE_CHANGES ? CHANGES_COLUMNS : 0;
}

RowSchema *
outlet_wanted_columns(const Delivery *delivery, const RowSchema *source)
{
	RowSchema *wanted = row_schema_copy(source);

	memcpy(wanted->columns, delivery->schema->columns + leading_columns(delivery),
		   sizeof(RowColumn) * source->ncolumns);
	return wanted;
}

/* Finds the column in the form that a sink wants among those to be read, or adds it. */
static int
place_column(RowSchema *read, const RowColumn *wanted)
{
	if (wanted->other_types == NIL)
		return wanted->source_index;

	for (int i = wanted->source_index; i < read->ncolumns; i++)
	{
		const RowColumn *column = &read->columns[i];

		if (column->source_index == wanted->source_index && column->typid == wanted->typid &&
			(wanted->is_spare || column->null_if_invalid == wanted->null_if_invalid))
			return i;
	}
	read->columns = repalloc(read->columns, sizeof(RowColumn) * (read->ncolumns + 1));
	read->columns[read->ncolumns] = *wanted;
	return read->ncolumns++;
}

/* It takes sequence number 0, before every row of the read. */
static void
write_truncate(Outlet *outlet)
{
	Row *row = &outlet->gathered;

	memset(row->isnull + CHANGES_COLUMNS, true,
		   outlet->delivery->schema->ncolumns - CHANGES_COLUMNS);
	row->values[CHANGES_OP] = outlet->op_names[ROW_TRUNCATE];
	row->values[CHANGES_SEQ] = Int64GetDatum(0);
	row->is_marker = true;
	outlet->sink->ops->write(outlet->sink, row);
	row->is_marker = false;
}

static void
begin_changes(Outlet *outlet)
{
	Sink *sink = outlet->sink;

	for (int op = 0; op <= ROW_TRUNCATE; op++)
		outlet->op_names[op] = CStringGetTextDatum(row_op_names[op]);
	outlet->gathered.values[CHANGES_POS] = changes_position(current_run.epoch, 0);
	outlet->skips_truncate = sink->target_is_new;
	if (sink->has_deletes)
		return;

	/* After its backfill such a job cannot tell a new row from a changed one. */
	if (sink->resuming && !step_continues_first_copy(&outlet->delivery->state.bookmark))
		outlet->plain_op = ROW_UPDATE;

	/* Where rows show one by one, the truncate of a full job is the mark that all are there. */
	outlet->truncates_last = sink->is_full && sink->ops->flush != NULL;
	if (bookmark_is_empty(&outlet->delivery->state.bookmark) && !outlet->truncates_last &&
		sink->part == NULL && (sink->is_full || !sink->target_is_new))
		write_truncate(outlet);
}

Outlet *
outlet_begin(Delivery *delivery, const ReadRequest *request, RowSchema *read)
{
	Outlet *outlet = palloc0(sizeof(Outlet));
	int ncolumns = delivery->schema->ncolumns;
	int *places = palloc(sizeof(int) * ncolumns);

	outlet->delivery = delivery;
	outlet->request = request;
	outlet->sink = delivery->route->sink;
	outlet->first_place = leading_columns(delivery);
	outlet->gathered.values = palloc0(sizeof(Datum) * ncolumns);
	outlet->gathered.isnull = palloc0(sizeof(bool) * ncolumns);
	for (int i = outlet->first_place; i < ncolumns; i++)
	{
		places[i] = place_column(read, &delivery->schema->columns[i]);
		if (places[i] != i)
			outlet->places = places;
	}
	if (outlet->sink->mode == MODE_CHANGES)
		begin_changes(outlet);
	return outlet;
}

static void
describe_change(Outlet *outlet, const Row *row)
{
	Datum *values = outlet->gathered.values;

	if (!outlet->sink->has_deletes)
	{
		values[CHANGES_OP] = outlet->op_names[outlet->plain_op];
		values[CHANGES_SEQ] = Int64GetDatum(row->number);
		return;
	}
	values[CHANGES_OP] = outlet->op_names[row->op];
	values[CHANGES_SEQ] = Int64GetDatum(row->seq);
	if (row->position != outlet->position || outlet->request->epoch != outlet->epoch)
	{
		outlet->epoch = outlet->request->epoch;
		outlet->position = row->position;
		changes_set_position(values[CHANGES_POS], outlet->epoch, outlet->position);
	}
}

static const Row *
gather(Outlet *outlet, const Row *row)
{
	Row *gathered = &outlet->gathered;
	int ncolumns = outlet->delivery->schema->ncolumns;

	for (int i = outlet->first_place; i < ncolumns; i++)
	{
		gathered->values[i] = row->values[outlet->places[i]];
		gathered->isnull[i] = row->isnull[outlet->places[i]];
	}
	gathered->number = row->number;
	gathered->op = row->op;
	gathered->is_marker = row->is_marker;
	if (outlet->first_place > 0)
		describe_change(outlet, row);
	return gathered;
}

/* The row as the delivery's `lettered` describes it.  Fills `gathered` too, if that is in use. */
static const Row *
lettered_row(Outlet *outlet, const Row *row)
{
	Row *own = &outlet->lettered;
	int ncolumns = outlet->delivery->lettered->ncolumns;
	RowFlaw *flaws = NULL;

	if (outlet->places == NULL)
		return row;
	if (unlikely(row->flaws != NULL))
		flaws = palloc(sizeof(RowFlaw) * ncolumns);
	for (int i = 0; flaws != NULL && i < ncolumns; i++)
		flaws[i] = row->flaws[outlet->places[outlet->first_place + i]];
	*own = *gather(outlet, row);
	own->values += outlet->first_place;
	own->isnull += outlet->first_place;
	own->flaws = flaws;
	return own;
}

static Letter *
letter_of(Outlet *outlet, const Row *row)
{
	Letters *letters = outlet->delivery->letters;

	return letters != NULL ? letters_find(letters, lettered_row(outlet, row)) : NULL;
}

static void
write_or_set_aside(Outlet *outlet, const Row *row)
{
	Delivery *delivery = outlet->delivery;
	const Row *own = lettered_row(outlet, row);

	outlet->last_number = row->number;
	letters_begin_row(delivery->letters, own);
	for (int i = 0; unlikely(own->flaws != NULL) && i < delivery->lettered->ncolumns; i++)
	{
		if (own->flaws[i].fault != NULL)
			row_reject(&delivery->lettered->columns[i], own->flaws[i].fault);
	}
	outlet->sink->ops->write(outlet->sink, outlet->places != NULL ? &outlet->gathered : row);
	delivery->rows += letters_end_row(delivery->letters) && row->op != ROW_TRUNCATE;
}

/* A later run brings the row, so a retry must not. */
static void
defer(Outlet *outlet, const Row *row)
{
	Letter *letter = letter_of(outlet, row);

	outlet->deferred_rows++;
	if (letter != NULL)
		letter->is_awaited = false;
}

const Delivery *
outlet_delivery(const Outlet *outlet)
{
	return outlet->delivery;
}

int64
outlet_last_number(const Outlet *outlet)
{
	return outlet->last_number;
}

bool
outlet_awaits(Outlet *outlet, const Row *row)
{
	const Letter *letter = letter_of(outlet, row);

	return letter != NULL && letter->is_awaited;
}

void
outlet_write(Outlet *outlet, const Row *row)
{
	if (unlikely(row->unsettled) && outlet->sink->mode == MODE_APPEND)
	{
		defer(outlet, row);
		return;
	}
	if (unlikely(row->op == ROW_TRUNCATE) && outlet->skips_truncate)
		return;
	if (outlet->delivery->letters != NULL)
	{
		write_or_set_aside(outlet, row);
		return;
	}
	outlet->sink->ops->write(outlet->sink, outlet->places != NULL ? gather(outlet, row) : row);
	outlet->delivery->rows += row->op != ROW_TRUNCATE;
}

void
outlet_end_page(Outlet *outlet)
{
	if (outlet->sink->ops->end_page != NULL)
		outlet->sink->ops->end_page(outlet->sink);
}

void
outlet_end(Outlet *outlet)
{
	const ReadRequest *request = outlet->request;

	if (outlet->truncates_last)
	{
		outlet->sink->ops->flush(outlet->sink);
		write_truncate(outlet);
	}
	outlet->delivery->was_read = true;
	outlet->delivery->intent.next = request->next;
	outlet->delivery->has_repeats = request->has_repeats;

	if (outlet->deferred_rows > 0)
		ereport(
			NOTICE,
			errmsg_plural("%lld row for \"%s\" waits for a later run",
						  "%lld rows for \"%s\" wait for a later run", outlet->deferred_rows,
						  (long long) outlet->deferred_rows, outlet->sink->target),
			errdetail("Other rows can still commit with cursor values as recent as theirs."),
			errhint("A sink that has a key takes them at once.  So does \"lookback\": 0, at the "
					"risk of missing those others."));
}
