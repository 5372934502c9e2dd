/*
 * plan.c
 *		Matching a source's columns to a target's, once per run and before any row.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "base/text.h"
#include "row/plan.h"

typedef struct Planner
{
	const TypeSystem *system;
	const char *target;
	const RowColumn *column; /* the one being planned */
} Planner;

/* The fields of one struct, as the source's columns or attributes claim them. */
typedef struct Matching
{
	const LogicalType *type;
	const char *prefix;		/* of names in messages: "" or "address." */
	const char **folded;	/* each field's name */
	const char **claimants; /* the source's name for each field, or NULL */
} Matching;

static Matching
begin_matching(const Planner *planner, const LogicalType *type, const char *prefix)
{
	int count = list_length(type->members);
	Matching matching = {type, prefix, palloc(sizeof(char *) * count),
						 palloc0(sizeof(char *) * count)};

	for (int i = 0; i < count; i++)
		matching.folded[i] =
			planner->system->fold_name(((LogicalType *) list_nth(type->members, i))->name);
	return matching;
}

static const char *
nested_remedy(const Planner *planner)
{
	return psprintf("Give column \"%s\" \"type\": \"%s\" in the sink's \"columns\".",
					planner->column->name, planner->system->type_name(logical_type(LOGICAL_JSON)));
}

/* The field called `name`, which the source calls `claimant`. */
static const LogicalType *
claim_field(const Planner *planner, Matching *matching, const char *name, const char *claimant)
{
	const char *folded = planner->system->fold_name(name);
	const char *prefix = matching->prefix;

	for (int i = 0; i < list_length(matching->type->members); i++)
	{
		if (strcmp(matching->folded[i], folded) != 0)
			continue;
		if (matching->claimants[i] != NULL)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
					errmsg("columns \"%s%s\" and \"%s%s\" would have the same name in %s", prefix,
						   matching->claimants[i], prefix, claimant, planner->system->service),
					errdetail("Both become \"%s\", since letter case does not count there and some "
							  "characters are not allowed.",
							  text_from_utf8(folded)),
					errhint("%s",
							*prefix != '\0'
								? nested_remedy(planner)
								: "Give one of them another \"name\" in the sink's \"columns\"."));
		matching->claimants[i] = claimant;
		return list_nth(matching->type->members, i);
	}
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("target \"%s\" has no column \"%s%s\"", planner->target, prefix,
				   text_from_utf8(name)),
			errhint("Add it there, give the source's column another \"name\" in the sink's "
					"\"columns\", or leave it out of the source's \"select\"."));
}

static void
end_matching(const Planner *planner, const Matching *matching)
{
	for (int i = 0; i < list_length(matching->type->members); i++)
	{
		const LogicalType *field = list_nth(matching->type->members, i);

		if (matching->claimants[i] == NULL && field->required && !field->has_default)
			ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
					errmsg("target \"%s\" requires column \"%s%s\", which the source lacks",
						   planner->target, matching->prefix, text_from_utf8(field->name)),
					errhint("Add it to the source, or let the target's column hold NULL."));
	}
}

static void
refuse_type(const Planner *planner, const DatumType *source, const LogicalType *type,
			const char *path)
{
	const TypeSystem *system = planner->system;
	const char *name = system->type_name(type);

	ereport(
		ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
		errmsg("column \"%s\" of type %s cannot be written to \"%s\" as %s", path,
			   format_type_be(source->typid), planner->target, name),
		value_plan(source, type, system, true) != NULL
			? errhint("Only one of the two has a time zone.  If it is UTC, say so by giving the "
					  "column \"type\": \"%s\" in the sink's \"columns\".",
					  name)
			: errhint("Make it %s or %s there, or convert it in a source \"query\".",
					  system->type_name(logical_type_for(source, system)),
					  system->type_name(logical_type(LOGICAL_JSON))));
}

static ValuePlan *plan_value(const Planner *planner, const DatumType *source,
							 const LogicalType *type, const char *path);

static void
plan_fields(const Planner *planner, ValuePlan *plan, const char *path)
{
	Matching matching = begin_matching(planner, plan->type, psprintf("%s.", path));
	ListCell *cell;

	foreach(cell, plan->source->members)
	{
		const DatumType *attribute = lfirst(cell);
		const char *name = logical_field_name(attribute->name, planner->system);
		ValuePlan *member =
			plan_value(planner, attribute, claim_field(planner, &matching, name, attribute->name),
					   psprintf("%s.%s", path, attribute->name));

		member->index = attribute->attribute_index;
		plan->members = lappend(plan->members, member);
	}
	end_matching(planner, &matching);
}

static ValuePlan *
plan_value(const Planner *planner, const DatumType *source, const LogicalType *type,
		   const char *path)
{
	ValuePlan *plan =
		value_plan(source, type, planner->system, planner->column->target_type != NULL);

	if (plan == NULL)
		refuse_type(planner, source, type, path);
	else if (type->kind == LOGICAL_LIST)
		plan->members = list_make1(
			plan_value(planner, linitial(source->members), linitial(type->members), path));
	else if (type->kind == LOGICAL_STRUCT)
		plan_fields(planner, plan, path);
	return plan;
}

/* Asks a remote source for the form that loses least on the way to `type`. */
static DatumType *
request_form(RowColumn *column, const LogicalType *type, bool is_key)
{
	bool is_list = type->kind == LOGICAL_LIST;
	LogicalKind kind = is_list ? ((LogicalType *) linitial(type->members))->kind : type->kind;
	DatumType *source = datum_type(column->typid, column->typmod);
	DatumType *scalar = is_list && source->form == DATUM_ARRAY ? linitial(source->members) : source;
	DatumForm form = scalar->form;
	bool as_utf8 = false;

	if (form == DATUM_JSONB && (kind == LOGICAL_JSON || kind == LOGICAL_STRING))
		row_request_type(column, is_list ? JSONARRAYOID : JSONOID);
	else if (form == DATUM_TIMESTAMPTZ && kind == LOGICAL_STRING)
		row_request_type(column, is_list ? TEXTARRAYOID : TEXTOID);
	else if (form == DATUM_TEXT && kind == LOGICAL_BYTES)
		row_request_type(column, is_list ? BYTEAARRAYOID : BYTEAOID);
	else if (form == DATUM_TEXT && kind == LOGICAL_STRING && !is_key)
	{
		/* That keeps a NUL, and characters that the database lacks.  A key stays legible. */
		as_utf8 = row_request_type(column, is_list ? BYTEAARRAYOID : BYTEAOID);
	}

	source = datum_type(column->typid, column->typmod);
	if (as_utf8)
		(is_list ? (DatumType *) linitial(source->members) : source)->form = DATUM_UTF8;
	return source;
}

LogicalType *
row_wanted_field(const RowColumn *column, const TypeSystem *system)
{
	LogicalType *field = column->target_type != NULL
							 ? system->parse_type(column->target_type, column->name)
							 : logical_type_for(datum_type(column->typid, column->typmod), system);

	field->name = logical_field_name(column->target_name, system);
	if (strcmp(column->target_name, column->name) != 0 &&
		strcmp(field->name, text_to_utf8(column->target_name)) != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("%s does not allow the column name \"%s\"", system->service,
					   column->target_name),
				errhint("It would allow \"%s\".", text_from_utf8(field->name)));
	return field;
}

static void
check_spelled_type(const Planner *planner, const LogicalType *wanted, const LogicalType *field)
{
	const char *wanted_name = planner->system->type_name(wanted);
	const char *name = planner->system->type_name(field);

	if (planner->column->target_type != NULL && strcmp(wanted_name, name) != 0)
		ereport(
			ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("column \"%s\" of target \"%s\" has type %s, but the job asks for %s",
				   text_from_utf8(field->name), planner->target, name, wanted_name),
			errhint("Write to a new table, or add a column of type %s to this one and give it as "
					"\"name\" in the sink's \"columns\".",
					wanted_name));
}

RowPlan *
row_plan(RowSchema *schema, const LogicalType *existing, const TypeSystem *system,
		 const char *target)
{
	RowPlan *plan = palloc0(sizeof(RowPlan));
	LogicalType *wanted = logical_type(LOGICAL_STRUCT);
	Planner planner = {system, target};
	Matching matching;

	for (int i = 0; i < schema->ncolumns; i++)
		wanted->members = lappend(wanted->members, row_wanted_field(&schema->columns[i], system));
	plan->schema = schema;
	plan->table = existing != NULL ? existing : wanted;

	matching = begin_matching(&planner, plan->table, "");
	for (int i = 0; i < schema->ncolumns; i++)
	{
		RowColumn *column = &schema->columns[i];
		const LogicalType *wish = list_nth(wanted->members, i);
		const LogicalType *field;
		ValuePlan *value;

		planner.column = column;
		field = claim_field(&planner, &matching, wish->name, column->name);
		check_spelled_type(&planner, wish, field);
		value = plan_value(&planner, request_form(column, field, row_is_key(schema, i)), field,
						   column->name);
		value->index = i;
		plan->columns = lappend(plan->columns, value);

		/* NULL is no way out where the target refuses it. */
		if (field->required)
			column->null_if_invalid = false;
	}
	end_matching(&planner, &matching);
	return plan;
}
