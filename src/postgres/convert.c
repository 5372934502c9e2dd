/*
 * convert.c
 *		Converting a value to another type or type modifier, exactly or not at all.
 *
 * PostgreSQL's casts round and trim without a word, so a conversion is a list of steps that each
 * prove that they lost nothing: most by converting the result back.  Text that is parsed has many
 * spellings of one value, so it is instead parsed into a type wide enough to hold all that it says.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "pgtime.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "base/text.h"
#include "postgres/convert.h"
#include "postgres/statement.h"
#include "row/decimal.h"
#include "row/logical.h"

#define MICROSECOND_DIGITS 6

typedef struct Step Step;

struct Step
{
	/* Returns false if the value would change. */
	bool (*run)(Step *step, Datum *value);
	bool checks_null; /* it is a domain's, which may forbid NULL */

	ExprContext *context;
	ExprState *forward;
	ExprState *back;	  /* NULL if the result can be compared as it is */
	TypeCacheEntry *from; /* for an array, these two are of its elements */
	TypeCacheEntry *to;
	List *element_steps;
	void *domain_cache;
};

struct Conversion
{
	List *steps;
	const RowColumn *to;
	pg_tz *utc;

	/* Only PostgreSQL's own types take part, so that an error leaves nothing to roll back. */
	bool is_pure;

	/* If not NULL, converts most values for a fraction of the steps' cost, and leaves the rest. */
	bool (*shortcut)(const Conversion *conversion, Datum *value);
	int integer_digits;
	int scale;

	/* The value in hand. */
	Datum value;
	bool isnull;
	bool exact;
};

static List *plan_steps(const RowColumn *column, Oid from, int32 from_typmod, Oid to,
						int32 to_typmod);

static Datum
evaluate(Step *step, ExprState *expression, Datum value, bool *isnull)
{
	step->context->caseValue_datum = value;
	step->context->caseValue_isNull = false;
	return ExecEvalExpr(expression, step->context, isnull);
}

static bool
run_steps(List *steps, Datum *value, bool isnull)
{
	ListCell *cell;

	foreach(cell, steps)
	{
		Step *step = lfirst(cell);

		if (step->checks_null)
			domain_check(*value, isnull, step->to->type_id, &step->domain_cache,
						 step->context->ecxt_per_query_memory);
		else if (!isnull && !step->run(step, value))
			return false;
	}
	return true;
}

static bool
run_cast(Step *step, Datum *value)
{
	bool isnull;

	*value = evaluate(step, step->forward, *value, &isnull);
	return !isnull;
}

static bool
run_round_trip(Step *step, Datum *value)
{
	TypeCacheEntry *type = step->from;
	Datum original = *value;
	Datum returned;
	bool isnull = false;

	if (!run_cast(step, value))
		return false;
	returned = step->back ? evaluate(step, step->back, *value, &isnull) : *value;
	if (isnull)
		return false;
	if (!OidIsValid(type->eq_opr))
		return datum_image_eq(original, returned, type->typbyval, type->typlen);
	return DatumGetBool(
		FunctionCall2Coll(&type->eq_opr_finfo, C_COLLATION_OID, original, returned));
}

/* Input functions round a time to microseconds. */
static bool
run_time_input(Step *step, Datum *value)
{
	const char *fraction = strrchr(TextDatumGetCString(*value), '.');

	if (fraction != NULL)
	{
		size_t digits = strspn(++fraction, "0123456789");

		for (size_t i = MICROSECOND_DIGITS; i < digits; i++)
		{
			if (fraction[i] != '0')
				return false;
		}
	}
	return run_cast(step, value);
}

static int
count_json_keys(const char *json)
{
	bool in_string = false;
	int keys = 0;

	for (const char *c = json; *c != '\0'; c++)
	{
		if (*c == '\\')
			c++;
		else if (*c == '"')
			in_string = !in_string;
		else if (*c == ':' && !in_string)
			keys++;
	}
	return keys;
}

/* jsonb keeps only the last value of a repeated key. */
static bool
run_jsonb_input(Step *step, Datum *value)
{
	const char *json = TextDatumGetCString(*value);

	return run_cast(step, value) &&
		   count_json_keys(json) ==
			   count_json_keys(JsonbToCString(NULL, &DatumGetJsonbP(*value)->root, 0));
}

/* The cast would read backslashes as escapes. */
static bool
run_text_to_bytes(Step *step, Datum *value)
{
	*value = CStringGetTextDatum(text_to_utf8(TextDatumGetCString(*value)));
	return true;
}

static bool
run_elements(Step *step, Datum *value)
{
	ArrayType *array = DatumGetArrayTypeP(*value);
	TypeCacheEntry *from = step->from;
	TypeCacheEntry *to = step->to;
	Datum *elements;
	bool *nulls;
	int count;

	deconstruct_array(array, ARR_ELEMTYPE(array), from->typlen, from->typbyval, from->typalign,
					  &elements, &nulls, &count);
	for (int i = 0; i < count; i++)
	{
		if (!run_steps(step->element_steps, &elements[i], nulls[i]))
			return false;
	}
	*value = PointerGetDatum(construct_md_array(elements, nulls, ARR_NDIM(array), ARR_DIMS(array),
												ARR_LBOUND(array), to->type_id, to->typlen,
												to->typbyval, to->typalign));
	return true;
}

static bool
is_text(Oid type)
{
	return type == TEXTOID || type == VARCHAROID || type == BPCHAROID;
}

static bool
is_float(Oid type)
{
	return type == FLOAT4OID || type == FLOAT8OID;
}

static bool
has_cast(Oid from, Oid to)
{
	return can_coerce_type(1, &from, &to, COERCION_EXPLICIT);
}

/* Goes through text where there is no cast, and where the cast keeps only 15 digits. */
static ExprState *
compile_cast(Oid from, Oid to, int32 typmod)
{
	CaseTestExpr *input = makeNode(CaseTestExpr);
	Node *cast = (Node *) input;

	input->typeId = from;
	input->typeMod = -1;
	input->collation = get_typcollation(from);
	if (!has_cast(from, to) || (is_float(from) && to == NUMERICOID))
	{
		cast = coerce_to_target_type(NULL, cast, from, TEXTOID, -1, COERCION_EXPLICIT,
									 COERCE_EXPLICIT_CAST, -1);
		from = TEXTOID;
	}
	cast = coerce_to_target_type(NULL, cast, from, to, typmod, COERCION_EXPLICIT,
								 COERCE_EXPLICIT_CAST, -1);
	assign_expr_collations(NULL, cast);
	return ExecInitExpr((Expr *) cast, NULL);
}

static Step *
make_step(bool (*run)(Step *, Datum *), Oid from, Oid to)
{
	Step *step = palloc0(sizeof(Step));

	step->run = run;
	step->context = CreateStandaloneExprContext();
	step->from = lookup_type_cache(from, TYPECACHE_EQ_OPR_FINFO);
	step->to = lookup_type_cache(to, 0);
	return step;
}

static List *
cast_step(bool (*run)(Step *, Datum *), Oid from, Oid to, int32 typmod)
{
	Step *step = make_step(run, from, to);

	step->forward = compile_cast(from, to, typmod);
	if (run == run_round_trip && from != to)
		step->back = compile_cast(to, from, -1);
	return list_make1(step);
}

/* The type into which text is parsed on its way to `type`, since `type` would drop a part of it. */
static Oid
wider_type(Oid type)
{
	if (is_float(type) || type == MONEYOID)
		return NUMERICOID;
	if (type == DATEOID || type == TIMESTAMPOID)
		return TIMESTAMPTZOID;
	if (type == TIMEOID)
		return TIMETZOID;
	return type;
}

static List *
plan_parsing(const RowColumn *column, Oid from, Oid to)
{
	Oid wide = wider_type(to);

	if (wide != to)
		return list_concat(plan_parsing(column, from, wide), plan_steps(column, wide, -1, to, -1));
	if (to == BYTEAOID)
		return list_make1(make_step(run_text_to_bytes, from, to));
	if (to == JSONBOID)
		return cast_step(run_jsonb_input, from, to, -1);

	switch (TypeCategory(to))
	{
		case TYPCATEGORY_DATETIME:
		case TYPCATEGORY_TIMESPAN:
			return cast_step(run_time_input, from, to, -1);
		case TYPCATEGORY_BOOLEAN:
		case TYPCATEGORY_NETWORK:
		case TYPCATEGORY_NUMERIC:
		case TYPCATEGORY_USER:
			return cast_step(run_cast, from, to, -1);
		default:
			return cast_step(run_round_trip, from, to, -1);
	}
}

/* Between two different types, neither of them a domain. */
static List *
plan_type_change(const RowColumn *column, Oid from, Oid to)
{
	if (to == TEXTOID || to == VARCHAROID || (to == BPCHAROID && !is_text(from)) ||
		(from == JSONBOID && to == JSONOID))
		return cast_step(run_cast, from, to, -1);
	if (is_text(from) || (from == JSONOID && to == JSONBOID))
		return plan_parsing(column, from, to);

	if (!has_cast(from, to) && TypeCategory(from) != TypeCategory(to))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"%s\" cannot be converted from %s to %s", column->name,
					   format_type_be(from), format_type_be(to)),
				errhint("Change the type of the target's column, or convert the value in a source "
						"query."));
	return cast_step(run_round_trip, from, to, -1);
}

static List *
plan_elements(const RowColumn *column, Oid from, int32 from_typmod, Oid to, int32 to_typmod)
{
	List *steps = plan_steps(column, from, from_typmod, to, to_typmod);
	Step *step;

	if (steps == NIL && from == to)
		return NIL;
	step = make_step(run_elements, from, to);
	step->element_steps = steps;
	return list_make1(step);
}

static List *
plan_steps(const RowColumn *column, Oid from, int32 from_typmod, Oid to, int32 to_typmod)
{
	Oid base = getBaseTypeAndTypmod(to, &to_typmod);
	List *steps = NIL;

	from = getBaseTypeAndTypmod(from, &from_typmod);
	if (from != base && is_text(from) && type_is_array(base))
	{
		steps = cast_step(run_cast, from, TEXTARRAYOID, -1);
		from = TEXTARRAYOID;
		from_typmod = -1;
	}

	if (type_is_array(from) && type_is_array(base))
		steps = list_concat(steps, plan_elements(column, get_element_type(from), from_typmod,
												 get_element_type(base), to_typmod));
	else
	{
		if (from != base)
			steps = plan_type_change(column, from, base);
		if (to_typmod >= 0 && (from != base || from_typmod != to_typmod))
			steps = list_concat(steps, cast_step(run_round_trip, base, base, to_typmod));
	}

	if (base != to && DomainHasConstraints(to))
	{
		Step *step = make_step(NULL, base, to);

		step->checks_null = true;
		steps = lappend(steps, step);
	}
	return steps;
}

static bool
narrow_integer(const Conversion *conversion, Datum *value)
{
	int64 number = DatumGetInt64(*value);

	if (number != (conversion->to->typid == INT4OID ? (int32) number : (int16) number))
		return false;
	*value = Int32GetDatum((int32) number);
	return true;
}

static bool
rescale_numeric(const Conversion *conversion, Datum *value)
{
	return decimal_rescale(value, conversion->integer_digits, conversion->scale);
}

/* Spanner has one size of each, which few tables share.  A scale must lie within its precision. */
static void
plan_shortcut(Conversion *conversion, Oid from, const RowColumn *to)
{
	if (from == INT8OID && (to->typid == INT4OID || to->typid == INT2OID))
		conversion->shortcut = narrow_integer;
	else if (from == NUMERICOID && to->typid == NUMERICOID &&
			 logical_numeric_limits(to->typmod, &conversion->integer_digits, &conversion->scale) &&
			 conversion->integer_digits + conversion->scale == (to->typmod - VARHDRSZ) >> 16)
		conversion->shortcut = rescale_numeric;
}

Conversion *
conversion_plan(const RowColumn *from, const RowColumn *to)
{
	List *steps = plan_steps(from, from->typid, from->typmod, to->typid, to->typmod);
	Conversion *conversion;

	if (steps == NIL)
		return NULL;
	conversion = palloc0(sizeof(Conversion));
	conversion->steps = steps;
	conversion->to = to;
	conversion->is_pure = from->typid < FirstGenbkiObjectId && to->typid < FirstGenbkiObjectId;
	conversion->utc = pg_tzset("GMT");
	plan_shortcut(conversion, from->typid, to);
	return conversion;
}

/*
 * A result must not depend on the owner's time zone.  It is changed only for the moment, because
 * the source's query is running and must keep it.
 */
static void
convert(void *argument)
{
	Conversion *conversion = argument;
	pg_tz *zone = session_timezone;

	session_timezone = conversion->utc;
	PG_TRY();
	{
		conversion->exact = run_steps(conversion->steps, &conversion->value, conversion->isnull);
	}
	PG_FINALLY();
	{
		session_timezone = zone;
	}
	PG_END_TRY();
}

/* Saves the cost of a subtransaction where an error ends the run anyway. */
static ErrorData *
convert_before_failing(Conversion *conversion)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		convert(conversion);
	}
	PG_CATCH();
	{
		error = statement_catch(context);
	}
	PG_END_TRY();
	return error;
}

static ValueFault
describe_fault(const RowColumn *to, const ErrorData *error)
{
	const char *type = format_type_with_typemod(to->typid, to->typmod);

	return (ValueFault){
		.sqlstate = error ? error->sqlerrcode : ERRCODE_DATA_EXCEPTION,
		.problem = error ? psprintf("Type %s refuses it: %s.", type, error->message)
						 : psprintf("Type %s would change it.", type),
		.remedy = psprintf("Give the target's column \"%s\" a type that holds the value, or store "
						   "NULL for it with \"invalid\": \"null\" in the sink's \"columns\".",
						   to->name),
	};
}

void
conversion_apply(Conversion *conversion, const RowSchema *schema, const Row *row, int column,
				 Datum *value, bool *isnull)
{
	ErrorData *error;
	ValueFault fault;

	/* PostgreSQL's own types are no domains, and so take any NULL. */
	if (*isnull ? row->is_marker || conversion->is_pure
				: conversion->shortcut != NULL && conversion->shortcut(conversion, value))
		return;
	conversion->value = *value;
	conversion->isnull = *isnull;
	if ((schema->columns[column].null_if_invalid && !*isnull) ||
		(row_rejection.is_allowed && !conversion->is_pure))
		error = statement_try_call(convert, conversion);
	else
		error = convert_before_failing(conversion);
	*value = conversion->value;
	if (error == NULL && conversion->exact)
		return;

	fault = describe_fault(conversion->to, error);
	if (row_rejection.is_allowed && fault.sqlstate == ERRCODE_INSUFFICIENT_PRIVILEGE)
		ReThrowError(error);
	if (*isnull && schema->columns[column].null_if_invalid &&
		!row_reject(&schema->columns[column], &fault))
		ereport(ERROR, errcode(fault.sqlstate),
				errmsg("column \"%s\" of the target does not allow NULL", conversion->to->name),
				errdetail("Row %s: %s", row_describe(schema, row), fault.problem),
				errhint("Give the column a type that allows NULL, or correct the row."));
	row_reject_value(schema, row, column, &fault);

	/* A domain has its say about the NULL too. */
	*isnull = true;
	if (!row_is_rejected())
		conversion_apply(conversion, schema, row, column, value, isnull);
}
