/*
 * rows.c
 *		From a stream's values to the rows that a read asks for.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "spanner/decode.h"
#include "spanner/rows.h"

static const ValueFault nanoseconds_in_key = {
	ERRCODE_DATETIME_VALUE_OUT_OF_RANGE,
	"The key has nanoseconds, and cutting them could merge it with another.",
	"Give the column \"type\": \"text\" in the sink's \"columns\"."};

typedef struct ColumnReader
{
	const Decoder *decoder;
	int field;
	bool is_key;
	const ValueFault *fault; /* of the current row */
} ColumnReader;

struct RowReader
{
	const SpannerRows *rows;
	const RowSchema *schema;
	ColumnReader *columns;
	ColumnReader cursor;
	Row row;
	int cut_timestamps; /* in the current row */
	int64 on_page;
};

static ColumnReader
column_reader(const SpannerRows *rows, const RowColumn *column)
{
	return (ColumnReader){
		.decoder =
			spanner_decoder(rows->row_type->fields[column->source_index].type, column->typid),
		.field = column->source_index,
		.is_key = row_is_key(rows->request->schema, column->source_index),
	};
}

/* Returns whether any column has a fault.  Those wait until the key is there to name the row. */
static inline bool
decode_columns(RowReader *reader, const SpannerValue *values)
{
	bool has_fault = false;

	reader->cut_timestamps = 0;
	for (int i = 0; i < reader->schema->ncolumns; i++)
	{
		ColumnReader *column = &reader->columns[i];
		const SpannerValue *value = &values[column->field];
		Decoded decoded = {0};
		bool isnull = value->kind == VALUE_NULL;

		column->fault = isnull ? NULL : column->decoder->decode(column->decoder, value, &decoded);
		reader->row.values[i] = decoded.datum;
		reader->row.isnull[i] = isnull || column->fault != NULL;
		if (unlikely(decoded.cut > 0) && column->fault == NULL)
		{
			reader->cut_timestamps += decoded.cut;
			column->fault = column->is_key ? &nanoseconds_in_key : NULL;
		}
		has_fault |= column->fault != NULL;
	}
	return has_fault;
}

/* A key that could not be decoded still names its row, by its bytes. */
static const RowSchema *
show_faulty_keys(RowReader *reader, const RowSchema *schema, const SpannerValue *values)
{
	RowSchema *shown = row_schema_copy(schema);

	for (int i = 0; i < schema->nkeys; i++)
	{
		int key = schema->keys[i];
		Wire bytes = values[key].body;

		if (!reader->row.isnull[key] || values[key].kind != VALUE_STRING)
			continue;
		shown->columns[key].typid = BYTEAOID;
		reader->row.values[key] =
			PointerGetDatum(cstring_to_text_with_len(bytes.at, (int) wire_size(bytes)));
		reader->row.isnull[key] = false;
	}
	return shown;
}

/* A key is spelt as it will be once its column has the type that holds it: text, or else bytea. */
static const char *
flawed_text(const ColumnReader *column, const SpannerValue *value)
{
	Datum bytes;
	char *escaped;

	if (value->kind != VALUE_STRING)
		return NULL;
	bytes = PointerGetDatum(cstring_to_text_with_len(value->body.at, (int) wire_size(value->body)));
	escaped = TextDatumGetCString(
		DirectFunctionCall2(binary_encode, bytes, CStringGetTextDatum("escape")));
	return column->is_key && !wire_equals(value->body, escaped)
			   ? DatumGetCString(DirectFunctionCall1(byteaout, bytes))
			   : escaped;
}

static void
note_flaw(RowReader *reader, const SpannerValue *values, int index)
{
	const ColumnReader *column = &reader->columns[index];
	RowFlaw *flaws = reader->row.flaws != NULL
						 ? unconstify(RowFlaw *, reader->row.flaws)
						 : palloc0(sizeof(RowFlaw) * reader->schema->ncolumns);

	flaws[index] = (RowFlaw){column->fault, flawed_text(column, &values[column->field])};
	reader->row.flaws = flaws;
}

static void
refuse_malformed(const RowColumn *column, const ValueFault *fault)
{
	if (fault == &spanner_malformed_value)
		wire_malformed(
			psprintf("A value in column \"%s\" is not of the column's type.", column->name));
}

static void
reject(RowReader *reader, const SpannerValue *values, int column)
{
	const RowSchema *schema = reader->schema;
	const ValueFault *fault = reader->columns[column].fault;

	refuse_malformed(&schema->columns[column], fault);
	if (schema->columns[column].null_if_invalid || schema->columns[column].is_spare)
		row_reject_value(schema, &reader->row, column, fault);
	else if (reader->rows->request->takes_flaws)
		note_flaw(reader, values, column);
	else
		row_reject_value(show_faulty_keys(reader, schema, values), &reader->row, column, fault);
}

/* The cursor is read in its own type, whatever the sinks want, and is never made NULL. */
static bool
is_past_bookmark(RowReader *reader, const SpannerValue *values)
{
	const Decoder *decoder = reader->cursor.decoder;
	const SpannerValue *value = &values[reader->cursor.field];
	bool isnull = value->kind == VALUE_NULL;
	Decoded decoded = {0};
	const ValueFault *fault = isnull ? NULL : decoder->decode(decoder, value, &decoded);

	if (fault != NULL)
	{
		refuse_malformed(&reader->schema->columns[reader->cursor.field], fault);
		row_raise_fault(show_faulty_keys(reader, reader->schema, values), &reader->row,
						reader->cursor.field,
						&(ValueFault){fault->sqlstate, fault->problem,
									  "Correct the value, or choose another cursor column."});
	}
	return cursor_admit(reader->rows->cursor, &(CursorValue){decoded.datum, isnull, decoded.nanos},
						&reader->row);
}

/* Returns whether the row is to be emitted. */
static inline bool
read_row(RowReader *reader, const SpannerValue *values)
{
	bool has_fault = decode_columns(reader, values);

	reader->row.number++;
	reader->row.flaws = NULL;
	if (reader->rows->cursor != NULL && !is_past_bookmark(reader, values))
		return false;

	for (int i = 0; unlikely(has_fault) && i < reader->schema->ncolumns; i++)
	{
		if (reader->columns[i].fault != NULL)
			reject(reader, values, i);
	}
	run_totals.cut_timestamps += reader->cut_timestamps;
	return true;
}

RowReader *
spanner_row_reader(const SpannerRows *rows)
{
	const RowSchema *schema = rows->request->schema;
	RowReader *reader = palloc(sizeof(RowReader));

	*reader = (RowReader){rows, schema, palloc(sizeof(ColumnReader) * schema->ncolumns)};
	reader->row.seq = rows->seq;
	reader->row.values = palloc(sizeof(Datum) * schema->ncolumns);
	reader->row.isnull = palloc(sizeof(bool) * schema->ncolumns);
	for (int i = 0; i < schema->ncolumns; i++)
		reader->columns[i] = column_reader(rows, &schema->columns[i]);
	if (rows->cursor != NULL)
		reader->cursor = column_reader(rows, rows->cursor_column);
	return reader;
}

Row *
spanner_read_row(RowReader *reader, const SpannerValue *values)
{
	return read_row(reader, values) ? &reader->row : NULL;
}

static inline void
emit_row(RowReader *reader, const SpannerValue *values)
{
	ReadRequest *request = reader->rows->request;
	MemoryContext caller = MemoryContextSwitchTo(request->row_context);
	bool wanted = read_row(reader, values);

	MemoryContextSwitchTo(caller);
	if (!wanted)
	{
		MemoryContextReset(request->row_context);
		return;
	}
	request->emit(request, &reader->row);
	if (++reader->on_page == reader->rows->page_size)
	{
		request->end_page(request);
		reader->on_page = 0;
	}
}

void
spanner_emit_change(RowReader *reader, const SpannerValue *values, RowOp op, uint64 position,
					int64 seq)
{
	reader->row.op = op;
	reader->row.is_marker = op == ROW_DELETE;
	reader->row.position = position;
	reader->row.seq = seq;
	emit_row(reader, values);
}

int64
spanner_emit_rows(RowReader *reader, SpannerStream *stream)
{
	int64 before = reader->row.seq;
	const SpannerValue *values;

	while ((values = spanner_stream_next(stream)) != NULL)
	{
		run_totals.bytes += (int64) spanner_stream_row_size(stream);
		reader->row.seq++;
		emit_row(reader, values);
	}
	return reader->row.seq - before;
}
