/*
 * side.c
 *		A Spanner source, for rivet_verify.
 */
#include "postgres.h"

#include "base/text.h"
#include "spanner/side.h"

/* An ENUM arrives as its number.  Equal PROTOs need not have equal bytes. */
static const char *
column_sql(const Side *base, const char *name)
{
	const SpannerSide *side = (const SpannerSide *) base;
	char *column = psprintf("r.%s", spanner_quote_name(side->dialect, name));

	for (int i = 0; i < side->row_type->nfields; i++)
	{
		const SpannerType *type = side->row_type->fields[i].type;
		int code = type->code == SPANNER_ARRAY ? type->element->code : type->code;

		if (strcmp(side->row_type->fields[i].name, name) != 0)
			continue;
		if (type->code == SPANNER_ENUM)
			return psprintf("CAST(%s AS INT64)", column);
		return code == SPANNER_ENUM || code == SPANNER_PROTO ? NULL : column;
	}
	return NULL;
}

static List *
query(const Side *base, const char *sql)
{
	const SpannerSide *side = (const SpannerSide *) base;
	const SpannerType *row_type;
	SpannerStream *stream =
		side->open(side, psprintf("%s%s", side->head, text_from_utf8(sql)), &row_type);
	const SpannerValue *values;
	List *rows = NIL;

	while ((values = spanner_stream_next(stream)) != NULL)
	{
		List *row = NIL;

		for (int i = 0; i < row_type->nfields; i++)
			row = lappend(row, values[i].kind == VALUE_STRING
								   ? pnstrdup(values[i].body.at, wire_size(values[i].body))
								   : NULL);
		rows = lappend(rows, row);
	}
	spanner_stream_close(stream);
	return rows;
}

void
spanner_side_init(SpannerSide *side, const char *select, const char *filter)
{
	const char *body = spanner_skip_head(side->dialect, select);
	char *from = psprintf("(%s\n)", body);

	if (filter != NULL)
		from = psprintf("(SELECT * FROM %s AS source WHERE %s)", from, filter);
	side->head = pnstrdup(select, body - select);
	side->base = (Side){side->dialect == DIALECT_GOOGLESQL ? SIDE_SPANNER : SIDE_SPANNER_POSTGRESQL,
						text_to_utf8(from), column_sql, query};
}
