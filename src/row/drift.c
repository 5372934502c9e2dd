/*
 * drift.c
 *		The source's columns as they were in the last run, and what their changes ask of a target.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "lib/stringinfo.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "row/drift.h"
#include "row/logical.h"
#include "row/state.h"

#define MEMO_KEY "columns"
#define MEMO_ITEMS 5 /* for each column */
#define MAX_NUMERIC_PRECISION 1000

typedef struct Remembered
{
	const char *path;
	PlainType type;
	bool not_null;
	bool is_dropped;
	bool is_noted; /* in this run */
} Remembered;

struct Drift
{
	Sink *sink;
	const char *target;
	List *earlier; /* of Remembered */
	StringInfoData now;
};

/* Types */

PlainType
plain_type(const DatumType *type)
{
	bool is_array = type->form == DATUM_ARRAY;
	const DatumType *item = is_array ? linitial(type->members) : type;
	PlainType plain = {is_array, item->typid, item->typmod, ""};

	if (item->typid >= FirstGenbkiObjectId || item->form == DATUM_COMPOSITE)
	{
		plain.typid = item->form == DATUM_COMPOSITE ? RECORDOID : InvalidOid;
		plain.name = format_type_extended(item->typid, item->typmod,
										  FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
	}
	return plain;
}

char *
plain_type_name(const PlainType *type)
{
	return psprintf("%s%s",
					*type->name != '\0' ? type->name
										: format_type_with_typemod(type->typid, type->typmod),
					type->is_array ? "[]" : "");
}

bool
plain_type_equal(const PlainType *a, const PlainType *b)
{
	return a->is_array == b->is_array && a->typid == b->typid && a->typmod == b->typmod &&
		   strcmp(a->name, b->name) == 0;
}

/* Those of its largest value; 0 for any other type. */
static int
integer_digits(Oid type)
{
	return type == INT2OID ? 5 : type == INT4OID ? 10 : type == INT8OID ? 19 : 0;
}

static bool
is_exact_number(Oid type)
{
	return type == NUMERICOID || integer_digits(type) > 0;
}

static bool
is_float(Oid type)
{
	return type == FLOAT4OID || type == FLOAT8OID;
}

static bool
is_string(Oid type)
{
	return type == TEXTOID || type == VARCHAROID || type == BPCHAROID;
}

static bool
grows_with_typmod(Oid type)
{
	return type == VARBITOID || type == TIMEOID || type == TIMETZOID || type == TIMESTAMPOID ||
		   type == TIMESTAMPTZOID;
}

static int32
joined_numeric_typmod(const PlainType *a, const PlainType *b)
{
	const PlainType *both[] = {a, b};
	int most_digits = 0;
	int most_scale = 0;

	for (size_t i = 0; i < lengthof(both); i++)
	{
		int digits = integer_digits(both[i]->typid);
		int scale = 0;

		if (digits == 0 && !logical_numeric_limits(both[i]->typmod, &digits, &scale))
			return -1;
		most_digits = Max(most_digits, digits);
		most_scale = Max(most_scale, scale);
	}
	if (most_digits + most_scale > MAX_NUMERIC_PRECISION)
		return -1;
	return (((most_digits + most_scale) << 16) | most_scale) + VARHDRSZ;
}

bool
plain_type_join(const PlainType *a, const PlainType *b, PlainType *joined)
{
	*joined = *a;
	if (plain_type_equal(a, b))
		return true;
	if (a->is_array != b->is_array)
		return false;

	joined->typmod = a->typmod < 0 || b->typmod < 0 ? -1 : Max(a->typmod, b->typmod);
	if (integer_digits(a->typid) > 0 && integer_digits(b->typid) > 0)
		joined->typid = integer_digits(a->typid) > integer_digits(b->typid) ? a->typid : b->typid;
	else if (is_exact_number(a->typid) && is_exact_number(b->typid))
	{
		joined->typid = NUMERICOID;
		joined->typmod = joined_numeric_typmod(a, b);
	}
	else if (is_float(a->typid) && is_float(b->typid))
		joined->typid = FLOAT8OID;
	else if (is_string(a->typid) && is_string(b->typid))
	{
		if (a->typid != b->typid)
			joined->typid = a->typid == TEXTOID || b->typid == TEXTOID ? TEXTOID : VARCHAROID;
	}
	else
		return a->typid == b->typid && grows_with_typmod(a->typid);
	return true;
}

/* The memo */

char *
drift_path(const char *parent, const char *name)
{
	return parent != NULL ? psprintf("%s.%s", parent, quote_identifier(name))
						  : pstrdup(quote_identifier(name));
}

static void
note(Drift *drift, const Remembered *column)
{
	appendStringInfo(&drift->now, "%s%s,-%s%s%s,%u,%d,%s", drift->now.len > 0 ? "," : "",
					 quote_identifier(column->path), column->type.is_array ? "a" : "",
					 column->not_null ? "n" : "", column->is_dropped ? "d" : "", column->type.typid,
					 column->type.typmod, quote_identifier(column->type.name));
}

static List *
recall(char *text)
{
	List *items = NIL;
	List *columns = NIL;

	if (text == NULL || !SplitGUCList(text, ',', &items))
		return NIL;
	for (int i = 0; i + MEMO_ITEMS <= list_length(items); i += MEMO_ITEMS)
	{
		Remembered *column = palloc(sizeof(Remembered));
		const char *flags = list_nth(items, i + 1);

		*column = (Remembered){
			.path = list_nth(items, i),
			.type = {strchr(flags, 'a') != NULL, atooid(list_nth(items, i + 2)),
					 pg_strtoint32(list_nth(items, i + 3)), list_nth(items, i + 4)},
			.not_null = strchr(flags, 'n') != NULL,
			.is_dropped = strchr(flags, 'd') != NULL,
		};
		columns = lappend(columns, column);
	}
	return columns;
}

Drift *
drift_begin(Sink *sink, const char *target, bool target_is_new)
{
	Drift *drift = palloc(sizeof(Drift));

	drift->sink = sink;
	drift->target = target;
	drift->earlier = target_is_new ? NIL : recall(state_get(sink->memo, MEMO_KEY));
	initStringInfo(&drift->now);
	return drift;
}

static Remembered *
find(const Drift *drift, const char *path)
{
	ListCell *cell;

	foreach(cell, drift->earlier)
	{
		if (strcmp(((Remembered *) lfirst(cell))->path, path) == 0)
			return lfirst(cell);
	}
	return NULL;
}

const PlainType *
drift_earlier_type(const Drift *drift, const char *path)
{
	const Remembered *earlier = find(drift, path);

	return earlier != NULL ? &earlier->type : NULL;
}

static void
note_as_dropped(Drift *drift, Remembered *column)
{
	column->is_dropped = column->is_noted = true;
	note(drift, column);
}

bool
drift_was_dropped(Drift *drift, const char *path)
{
	Remembered *earlier = find(drift, path);

	if (earlier != NULL)
		note_as_dropped(drift, earlier);
	return earlier != NULL;
}

void
drift_end(Drift *drift, bool keep_all)
{
	ListCell *cell;

	foreach(cell, drift->earlier)
	{
		if (keep_all && !((Remembered *) lfirst(cell))->is_noted)
			note_as_dropped(drift, lfirst(cell));
	}
	drift->sink->memo = state_put(drift->sink->memo, MEMO_KEY, drift->now.data);
}

/* Verdicts */

static char *
reset_call(const Sink *sink)
{
	return psprintf("SELECT rivet_reset(%s);", quote_literal_cstr(sink->job));
}

static void
refuse_change(const Drift *drift, const DriftColumn *column, const PlainType *earlier)
{
	ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("column \"%s\" changed from %s to %s, which target \"%s\" cannot follow",
				   column->name, plain_type_name(earlier), plain_type_name(&column->type),
				   drift->target),
			errdetail("There it has type %s.  No row was sent.", column->target_type),
			errhint("Give the column another \"name\" in the sink's \"columns\", which adds it "
					"beside the old one.  Or remove the target, and copy everything again after: "
					"%s%s%s",
					reset_call(drift->sink), column->remedy != NULL ? "  " : "",
					column->remedy != NULL ? column->remedy : ""));
}

static bool
must_widen(const Drift *drift, const DriftColumn *column, const PlainType *earlier)
{
	Fit fit = column->fit(&column->type, column->target);
	PlainType joined;

	if (fit == FIT_HOLDS)
		return false;
	if (column->fit(earlier, column->target) == FIT_HOLDS)
	{
		if (fit != FIT_WIDENS)
			refuse_change(drift, column, earlier);
		return true;
	}

	/* The target never matched the source, so its type is its owner's choice. */
	if (!plain_type_join(earlier, &column->type, &joined))
		refuse_change(drift, column, earlier);
	return false;
}

DriftVerdict
drift_judge(Drift *drift, const DriftColumn *column)
{
	Remembered *earlier = find(drift, column->path);
	DriftVerdict verdict = {0};

	note(drift, &(Remembered){column->path, column->type, column->not_null});
	if (earlier == NULL)
		return verdict;
	earlier->is_noted = true;
	verdict.lost_not_null = earlier->not_null && !column->not_null;
	if (column->fit != NULL && !plain_type_equal(&earlier->type, &column->type))
		verdict.widen = must_widen(drift, column, &earlier->type);
	return verdict;
}

void
drift_check_may_add(const Drift *drift, const char *path, const char *name, bool is_key)
{
	const Sink *sink = drift->sink;
	const Remembered *earlier = find(drift, path);

	if (sink->resuming && earlier != NULL && !earlier->is_dropped)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("target \"%s\" no longer has column \"%s\"", drift->target, name),
				errdetail("A new one would lack the values that earlier runs delivered."),
				errhint("Leave it out of the source's \"select\", follow a rename with \"name\" in "
						"the sink's \"columns\", or copy everything again after: %s",
						reset_call(sink)));
	if (is_key && (sink->mode == MODE_UPSERT || (sink->mode == MODE_CHANGES && sink->resuming)))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("target \"%s\" has no column \"%s\", which is part of the key",
					   drift->target, name),
				errdetail("The rows that it has could not be matched."),
				errhint("If it was renamed, give its old \"name\" in the sink's \"columns\".  Or "
						"remove the target, and copy everything again after: %s",
						reset_call(sink)));
}

void
drift_report_added(const Sink *sink, const char *target, const char *name)
{
	ereport(NOTICE, errmsg("added column \"%s\" to \"%s\"", name, target),
			sink->resuming ? errdetail("Earlier rows are NULL in it until they are sent again.")
						   : 0);
}
