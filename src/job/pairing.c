/*
 * pairing.c
 *		Which columns of a source and a target can be compared, and as what.
 *
 * A local source's values are read as a run would send them.  Spanner's cannot be, so its columns
 * are compared only with types that are known to give a faithful copy the same text.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "base/text.h"
#include "job/pairing.h"
#include "row/plan.h"

/* Spanner allows a query 1,000, which it shares with the user's SQL and the bounds of ranges. */
#define SPANNER_CALLS_FOR_COLUMNS 500

#define MAX_RANGE_COLUMNS 3

#define KIND(name) (1 << LOGICAL_##name)

static LogicalType *
type_of_kind(LogicalKind kind)
{
	LogicalType *type = logical_type(kind);

	type->scale = checksum_own_types.max_scale;
	type->precision = checksum_own_types.max_integer_digits + type->scale;
	return type;
}

/* Any type can be compared by its text.  These are faster without, or make better ranges. */
static ValuePlan *
plan_local_column(const RowColumn *column)
{
	DatumType *type = datum_type(column->typid, column->typmod);
	LogicalKind kind = type->members == NIL ? logical_type_for(type, &checksum_own_types)->kind : 0;

	return value_plan(type, logical_type(checksum_key_is_whole(kind) ? kind : LOGICAL_STRING),
					  &checksum_own_types, true);
}

/* For each of Spanner's types, the kinds that a target may have, and what both are then read as. */
static const struct
{
	DatumForm form;
	int kinds;
	LogicalKind as;
} spanner_pairs[] = {
	{DATUM_BOOL, KIND(BOOL), LOGICAL_BOOL},
	{DATUM_BOOL, KIND(STRING), LOGICAL_STRING},
	{DATUM_INT8, KIND(INT64), LOGICAL_INT64},
	{DATUM_INT8, KIND(DECIMAL), LOGICAL_DECIMAL},
	{DATUM_INT8, KIND(STRING), LOGICAL_STRING},
	{DATUM_FLOAT4, KIND(FLOAT64), LOGICAL_FLOAT64},
	{DATUM_FLOAT8, KIND(FLOAT64), LOGICAL_FLOAT64},
	{DATUM_NUMERIC, KIND(DECIMAL) | KIND(INT64) | KIND(STRING), LOGICAL_DECIMAL},
	{DATUM_TEXT, KIND(STRING), LOGICAL_STRING},
	{DATUM_UUID, KIND(STRING), LOGICAL_STRING},
	{DATUM_BYTEA, KIND(BYTES), LOGICAL_BYTES},
	{DATUM_DATE, KIND(DATE), LOGICAL_DATE},
	{DATUM_TIMESTAMPTZ, KIND(TIMESTAMP), LOGICAL_TIMESTAMP},
};

/* Returns LOGICAL_UNSUPPORTED if there is no such kind. */
static LogicalKind
kind_for_spanner(const DatumType *source, LogicalKind target)
{
	for (size_t i = 0; i < lengthof(spanner_pairs); i++)
	{
		if (spanner_pairs[i].form == source->form && (spanner_pairs[i].kinds & 1 << target) != 0)
			return spanner_pairs[i].as;
	}
	return LOGICAL_UNSUPPORTED;
}

static ValuePlan *
list_plan(const DatumType *type, ValuePlan *element, const TypeSystem *system)
{
	ValuePlan *plan;

	if (element == NULL)
		return NULL;
	plan =
		value_plan(type, logical_list_of(unconstify(LogicalType *, element->type)), system, true);
	plan->members = list_make1(element);
	return plan;
}

static ValuePlan *
plan_spanner_to_service(const DatumType *source, const LogicalType *target,
						const TypeSystem *system)
{
	if (source->form == DATUM_ARRAY && target->kind == LOGICAL_LIST)
		return list_plan(
			source,
			plan_spanner_to_service(linitial(source->members), linitial(target->members), system),
			system);
	return value_plan(source, type_of_kind(kind_for_spanner(source, target->kind)), system, true);
}

/* The plan reads the target. */
static ValuePlan *
plan_spanner_to_local(const DatumType *source, DatumType *target)
{
	LogicalKind kind;

	if (source->form == DATUM_ARRAY && target->form == DATUM_ARRAY)
		return list_plan(
			target, plan_spanner_to_local(linitial(source->members), linitial(target->members)),
			&checksum_own_types);
	if (target->members != NIL)
		return NULL;
	if (source->form == DATUM_TEXT && target->form == DATUM_BYTEA)
	{
		target->form = DATUM_UTF8;
		return value_plan(target, logical_type(LOGICAL_STRING), &checksum_own_types, true);
	}

	/* Other types that are known by their text may have changed the source's: 'A1' as a uuid. */
	kind = logical_type_for(target, &checksum_own_types)->kind;
	if (kind == LOGICAL_STRING &&
		(target->form == DATUM_TEXT ? target->typid == BPCHAROID : target->form != source->form))
		return NULL;
	if (kind == LOGICAL_DATETIME)
		kind = LOGICAL_TIMESTAMP;
	return value_plan(target, type_of_kind(kind_for_spanner(source, kind)), &checksum_own_types,
					  true);
}

static ValuePlan *
plan_local_to_service(RowColumn *column, LogicalType *field, const Side *target, const Sink *sink)
{
	RowSchema alone = {1, column};
	LogicalType table = {LOGICAL_STRUCT, .members = list_make1(field)};
	ValuePlan *plan = linitial(row_plan(&alone, &table, target->system, sink->target)->columns);

	/* A view may cast such a text to a decimal of another scale. */
	if (field->kind == LOGICAL_STRING && column->target_type == NULL &&
		sink->mode == MODE_CHANGES && logical_exact_decimal(plan->source, target->system) != NULL)
		return value_plan(plan->source, type_of_kind(LOGICAL_DECIMAL), target->system, true);
	return plan;
}

static LogicalType *
find_field(const Side *target, const RowColumn *column)
{
	const TypeSystem *system = target->system;
	const char *name = system->fold_name(logical_field_name(column->target_name, system));
	ListCell *cell;

	foreach(cell, target->fields->members)
	{
		if (strcmp(system->fold_name(((LogicalType *) lfirst(cell))->name), name) == 0)
			return lfirst(cell);
	}
	return NULL;
}

/* Sets the target's SQL and the plan, which may be NULL.  Returns false if it has no such column.
 */
static bool
plan_target(const Pairing *pairing, RowColumn *column, const Sink *sink, Term *terms)
{
	const Side *target = pairing->sides[END_TARGET];
	bool is_local = pairing->sides[END_SOURCE]->engine == SIDE_LOCAL;
	DatumType *type = datum_type(column->typid, column->typmod);
	Term *term = &terms[END_TARGET];

	if (target->engine == SIDE_LOCAL)
	{
		int index = row_find_column(target->schema, column->target_name);
		const RowColumn *to;

		if (index < 0)
			return false;
		to = terms[END_SOURCE].converted_to = &target->schema->columns[index];
		term->sql = target->column_sql(target, to->name);
		term->plan = is_local ? plan_local_column(to)
							  : plan_spanner_to_local(type, datum_type(to->typid, to->typmod));
	}
	else
	{
		LogicalType *field = find_field(target, column);

		if (field == NULL)
			return false;
		term->sql = target->column_sql(target, field->name);
		term->plan = is_local ? plan_local_to_service(column, field, target, sink)
							  : plan_spanner_to_service(type, field, target->system);
	}
	return true;
}

/* Returns a term for each end, or NULL. */
static Term *
pair_column(Pairing *pairing, RowColumn *column, const Sink *sink)
{
	const Side *source = pairing->sides[END_SOURCE];
	bool is_local = source->engine == SIDE_LOCAL;
	Term *terms = palloc0(sizeof(Term) * ENDS);
	bool is_covered;

	if (!plan_target(pairing, column, sink, terms))
	{
		pairing->missing = lappend(pairing->missing, pstrdup(column->name));
		return NULL;
	}
	terms[END_SOURCE].sql =
		source->column_sql(source, is_local ? column->name : text_to_utf8(column->name));
	terms[END_SOURCE].plan = terms[END_TARGET].plan;
	terms[END_SOURCE].column = column;

	/* Spanner cannot tell which of its values a run has replaced by NULL. */
	is_covered = terms[END_TARGET].plan != NULL && (is_local || !column->null_if_invalid);
	for (End end = 0; is_covered && end < ENDS; end++)
		is_covered =
			terms[end].sql != NULL && (pairing->sides[end]->engine == SIDE_LOCAL ||
									   checksum_sql_covers(pairing->sides[end], terms[end].plan));
	if (is_covered)
		return terms;
	pairing->left_out = lappend(pairing->left_out, pstrdup(column->name));
	return NULL;
}

static int
calls_for(const Pairing *pairing, const Term *terms)
{
	const Side *source = pairing->sides[END_SOURCE];

	return source->engine == SIDE_LOCAL ? 0 : checksum_sql_calls(source, &terms[END_SOURCE]);
}

/* Returns the calls that it takes. */
static int
add_to_group(Pairing *pairing, Term *terms)
{
	for (End end = 0; end < ENDS; end++)
		llast(pairing->groups[end]) = lappend(llast(pairing->groups[end]), &terms[end]);
	return calls_for(pairing, terms);
}

static int
begin_group(Pairing *pairing, const RowSchema *schema, Term **columns)
{
	int calls = 0;

	for (End end = 0; end < ENDS; end++)
		pairing->groups[end] = lappend(pairing->groups[end], NIL);
	for (int i = 0; i < schema->nkeys; i++)
	{
		if (columns[schema->keys[i]] != NULL)
			calls += add_to_group(pairing, columns[schema->keys[i]]);
	}
	return calls;
}

static void
choose_range_columns(Pairing *pairing, const RowSchema *schema, Term **columns)
{
	for (int i = 0; i < Min(schema->nkeys, MAX_RANGE_COLUMNS); i++)
	{
		Term *terms = columns[schema->keys[i]];

		if (terms == NULL || terms->plan->members != NIL ||
			terms->plan->type->kind == LOGICAL_FLOAT64)
			return;
		for (End end = 0; end < ENDS; end++)
			pairing->keys[end] = lappend(pairing->keys[end], &terms[end]);
		pairing->key_names = lappend(pairing->key_names, pstrdup(terms->column->name));
	}
}

Pairing *
pairing_plan(const Side *source, const Side *target, const RowSchema *schema, const Sink *sink)
{
	Pairing *pairing = palloc(sizeof(Pairing));
	Term **columns = palloc(sizeof(Term *) * schema->ncolumns);
	int calls;

	*pairing = (Pairing){{source, target}};
	for (int i = 0; i < schema->ncolumns; i++)
		columns[i] = pair_column(pairing, &schema->columns[i], sink);
	choose_range_columns(pairing, schema, columns);

	calls = begin_group(pairing, schema, columns);
	for (int i = 0; i < schema->ncolumns; i++)
	{
		if (columns[i] == NULL || row_is_key(schema, i))
			continue;
		if (calls + calls_for(pairing, columns[i]) > SPANNER_CALLS_FOR_COLUMNS)
			calls = begin_group(pairing, schema, columns);
		calls += add_to_group(pairing, columns[i]);
	}
	return pairing;
}
