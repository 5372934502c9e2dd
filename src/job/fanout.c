/*
 * fanout.c
 *		One read of a source, handed row by row to the sinks that stand at one bookmark.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "job/fanout.h"

typedef struct Outlet
{
	Delivery *delivery;
	Sink *sink;
	int64 deferred_rows;

	/* Where each of the sink's columns is in the source's row; NULL if all are in place. */
	int *places;
	Row gathered;
} Outlet;

typedef struct Fanout
{
	ReadRequest request;
	int noutlets;
	Outlet *outlets;
} Fanout;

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
			column->null_if_invalid == wanted->null_if_invalid)
			return i;
	}
	read->columns = repalloc(read->columns, sizeof(RowColumn) * (read->ncolumns + 1));
	read->columns[read->ncolumns] = *wanted;
	return read->ncolumns++;
}

static void
plan_outlet(Outlet *outlet, Delivery *delivery, RowSchema *read)
{
	int ncolumns = delivery->schema->ncolumns;
	int *places = palloc(sizeof(int) * ncolumns);

	outlet->delivery = delivery;
	outlet->sink = delivery->route->sink;
	outlet->gathered.values = palloc(sizeof(Datum) * ncolumns);
	outlet->gathered.isnull = palloc(sizeof(bool) * ncolumns);
	for (int i = 0; i < ncolumns; i++)
	{
		places[i] = place_column(read, &delivery->schema->columns[i]);
		if (places[i] != i)
			outlet->places = places;
	}
}

static const Row *
gather(Outlet *outlet, const Row *row)
{
	Row *gathered = &outlet->gathered;

	for (int i = 0; i < outlet->delivery->schema->ncolumns; i++)
	{
		gathered->values[i] = row->values[outlet->places[i]];
		gathered->isnull[i] = row->isnull[outlet->places[i]];
	}
	gathered->number = row->number;
	return gathered;
}

static void
emit(ReadRequest *request, Row *row)
{
	Fanout *fanout = (Fanout *) request;
	MemoryContext previous = MemoryContextSwitchTo(request->row_context);

	CHECK_FOR_INTERRUPTS();
	run_totals.rows_read++;
	for (int i = 0; i < fanout->noutlets; i++)
	{
		Outlet *outlet = &fanout->outlets[i];

		if (unlikely(row->unsettled) && outlet->sink->mode == MODE_APPEND)
		{
			outlet->deferred_rows++;
			continue;
		}
		outlet->sink->ops->write(outlet->sink, outlet->places != NULL ? gather(outlet, row) : row);
		outlet->delivery->rows++;
	}
	MemoryContextSwitchTo(previous);
	if (!request->row_context->isReset)
		MemoryContextReset(request->row_context);
}

static void
end_page(ReadRequest *request)
{
	Fanout *fanout = (Fanout *) request;

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < fanout->noutlets; i++)
	{
		Sink *sink = fanout->outlets[i].sink;

		if (sink->ops->end_page != NULL)
			sink->ops->end_page(sink);
	}
}

static void
finish_outlet(const Outlet *outlet, const ReadRequest *request)
{
	outlet->delivery->was_read = true;
	outlet->delivery->intent.next = request->next;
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

void
fanout_read(Source *source, List *deliveries)
{
	Delivery *first = linitial(deliveries);
	RowSchema *read = row_schema_copy(first->schema);
	Fanout fanout = {
		.request =
			{
				.schema = read,
				.from = first->state.bookmark,
				.next = first->state.bookmark,
				.row_context = AllocSetContextCreate(CurrentMemoryContext, "rivet row",
													 ALLOCSET_DEFAULT_SIZES),
				.emit = emit,
				.end_page = end_page,
			},
		.noutlets = list_length(deliveries),
		.outlets = palloc0(sizeof(Outlet) * list_length(deliveries)),
	};

	for (int i = 0; i < fanout.noutlets; i++)
	{
		plan_outlet(&fanout.outlets[i], list_nth(deliveries, i), read);
		fanout.request.appends |= fanout.outlets[i].sink->mode == MODE_APPEND;
	}

	source->ops->read(source, &fanout.request);

	for (int i = 0; i < fanout.noutlets; i++)
		finish_outlet(&fanout.outlets[i], &fanout.request);
}
