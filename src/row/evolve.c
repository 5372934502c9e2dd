/*
 * evolve.c
 *		Planning for a target of logical types whose source may have changed.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "base/text.h"
#include "row/changes.h"
#include "row/drift.h"
#include "row/evolve.h"

#define INT64_DIGITS 19

typedef struct Evolver
{
	const TypeSystem *system;
	Drift *drift;
	List *alterations;
	List *dropped;
} Evolver;

/* A column or an attribute of the source. */
typedef struct Member
{
	const DatumType *type;
	LogicalType *wanted;	 /* its field in a new table */
	const RowColumn *column; /* NULL for an attribute */
	bool is_key;
} Member;

/* Where a field is.  All is zero for the table itself. */
typedef struct Place
{
	const char *path;
	const char *name;
	List *fields;
	bool in_list;
} Place;

/* The `target` of a DriftColumn. */
typedef struct Slot
{
	const LogicalType *type;
	const TypeSystem *system;
	bool is_fixed;
} Slot;

static LogicalType *
item_of(const LogicalType *type)
{
	return type->kind == LOGICAL_LIST ? linitial(type->members) : unconstify(LogicalType *, type);
}

/* Without a struct's fields, but with the length of a string. */
static LogicalType *
natural_type(const PlainType *plain, const TypeSystem *system)
{
	LogicalType *type = logical_type(plain->typid == RECORDOID ? LOGICAL_STRUCT : LOGICAL_STRING);

	if (*plain->name == '\0')
		type = logical_type_for(datum_type(plain->typid, plain->typmod), system);
	if ((plain->typid == VARCHAROID || plain->typid == BPCHAROID) && plain->typmod >= VARHDRSZ)
		type->max_length = plain->typmod - VARHDRSZ;
	return plain->is_array ? logical_list_of(type) : type;
}

static bool
is_exact_number(const LogicalType *type)
{
	return type->kind == LOGICAL_INT64 || type->kind == LOGICAL_DECIMAL;
}

static int
integer_digits(const LogicalType *type)
{
	return type->kind == LOGICAL_INT64 ? INT64_DIGITS : type->precision - type->scale;
}

/* Changes `field` as far as it must to hold the values of `type` too.  Neither is a list. */
static Fit
stretch(LogicalType *field, const LogicalType *type, const TypeSystem *system)
{
	if (is_exact_number(field) && is_exact_number(type) &&
		(field->kind == LOGICAL_DECIMAL || type->kind == LOGICAL_DECIMAL))
	{
		int digits = Max(integer_digits(field), integer_digits(type));
		int scale = Max(field->scale, type->scale);

		if (field->kind == LOGICAL_DECIMAL && field->precision == digits + scale)
			return FIT_HOLDS;
		field->kind = LOGICAL_DECIMAL;
		field->narrow_bits = 0;
		field->precision = digits + scale;
		field->scale = scale;
		return digits <= system->max_integer_digits && scale <= system->max_scale &&
					   (system->max_precision == 0 || digits + scale <= system->max_precision)
				   ? FIT_WIDENS
				   : FIT_OTHER;
	}
	if (field->kind != type->kind)
		return FIT_OTHER;
	if (field->narrow_bits != 0 &&
		(type->narrow_bits == 0 || type->narrow_bits > field->narrow_bits))
	{
		field->narrow_bits = type->narrow_bits;
		return FIT_WIDENS;
	}
	if (field->max_length == 0 || (type->max_length > 0 && type->max_length <= field->max_length))
		return FIT_HOLDS;
	field->max_length = 0;
	return FIT_WIDENS;
}

static Fit
fit_slot(const PlainType *plain, const void *target)
{
	const Slot *slot = target;
	const LogicalType *type = natural_type(plain, slot->system);
	LogicalType trial = *item_of(slot->type);
	Fit fit;

	if ((type->kind == LOGICAL_LIST) != (slot->type->kind == LOGICAL_LIST))
		return FIT_OTHER;
	fit = stretch(&trial, item_of(type), slot->system);
	return fit == FIT_WIDENS && slot->is_fixed ? FIT_OTHER : fit;
}

static Place
enter(const Evolver *evolver, const Place *parent, LogicalType *field)
{
	const char *name = text_from_utf8(field->name);

	return (Place){
		.path = drift_path(parent->path, text_from_utf8(evolver->system->fold_name(field->name))),
		.name = parent->name != NULL ? psprintf("%s.%s", parent->name, name) : name,
		.fields = lappend(list_copy(parent->fields), field),
		.in_list = parent->in_list || field->kind == LOGICAL_LIST,
	};
}

static List *
columns_of(const RowSchema *schema, const TypeSystem *system)
{
	List *members = NIL;

	for (int i = 0; i < schema->ncolumns; i++)
	{
		const RowColumn *column = &schema->columns[i];
		Member *member = palloc(sizeof(Member));

		*member = (Member){datum_type(column->typid, column->typmod),
						   row_wanted_field(column, system), column, row_is_key(schema, i)};
		members = lappend(members, member);
	}
	return members;
}

/* NIL unless it becomes a struct, or a list of them. */
static List *
attributes_of(const Member *parent)
{
	const DatumType *type = parent->type;
	List *members = NIL;
	ListCell *attribute;
	ListCell *wanted;

	if (type->form == DATUM_ARRAY)
		type = linitial(type->members);
	forboth(attribute, type->members, wanted, item_of(parent->wanted)->members)
	{
		Member *member = palloc(sizeof(Member));

		*member = (Member){lfirst(attribute), lfirst(wanted)};
		members = lappend(members, member);
	}
	return members;
}

/* `slot` is NULL for a field that is new. */
static DriftVerdict
judge(const Evolver *evolver, const Member *member, const Place *place, const Slot *slot)
{
	const TypeSystem *system = evolver->system;
	DriftColumn column = {
		.path = place->path,
		.name = place->name,
		.type = plain_type(member->type),
		.not_null = member->column != NULL && member->column->not_null,
	};

	if (slot != NULL && (member->column == NULL || member->column->target_type == NULL))
	{
		column.fit = fit_slot;
		column.target = slot;
		column.target_type = system->type_name(slot->type);
		if (member->column != NULL && slot->type->members == NIL &&
			value_plan(member->type, slot->type, system, true) != NULL)
			column.remedy = psprintf("To convert its values instead, give it \"type\": \"%s\".",
									 column.target_type);
	}
	return drift_judge(evolver->drift, &column);
}

/* For members that have no field yet, or that are in files, where nothing needs altering. */
static void
judge_by_memo(const Evolver *evolver, List *members, const Place *parent, bool are_new)
{
	ListCell *cell;

	foreach(cell, members)
	{
		const Member *member = lfirst(cell);
		Place place = enter(evolver, parent, member->wanted);
		const PlainType *earlier = are_new ? NULL : drift_earlier_type(evolver->drift, place.path);
		Slot slot = {earlier != NULL ? natural_type(earlier, evolver->system) : NULL,
					 evolver->system};

		judge(evolver, member, &place, earlier != NULL ? &slot : NULL);
		judge_by_memo(evolver, attributes_of(member), &place, are_new);
	}
}

static void
alter(Evolver *evolver, AlterationKind kind, const Place *place)
{
	Alteration *alteration = palloc(sizeof(Alteration));

	*alteration = (Alteration){kind, place->fields, place->name};
	evolver->alterations = lappend(evolver->alterations, alteration);
}

static void
relax(Evolver *evolver, LogicalType *field, const Place *place)
{
	if (field->required)
		alter(evolver, ALTER_RELAX, place);
	field->required = false;
}

static void evolve_struct(Evolver *evolver, List *members, LogicalType *type, const Place *parent);

static void
evolve_field(Evolver *evolver, const Member *member, LogicalType *field, const Place *parent)
{
	Place place = enter(evolver, parent, field);
	Slot slot = {field, evolver->system, .is_fixed = place.in_list};
	DriftVerdict verdict = judge(evolver, member, &place, &slot);
	List *attributes = attributes_of(member);

	if (verdict.widen)
	{
		PlainType plain = plain_type(member->type);

		stretch(field, natural_type(&plain, evolver->system), evolver->system);
		alter(evolver, ALTER_WIDEN, &place);
	}
	if (verdict.lost_not_null)
		relax(evolver, field, &place);
	if (attributes != NIL && item_of(field)->kind == LOGICAL_STRUCT)
		evolve_struct(evolver, attributes, item_of(field), &place);
}

static void
add_field(Evolver *evolver, Member *member, LogicalType *type, const Place *parent)
{
	Place place = enter(evolver, parent, member->wanted);

	drift_check_may_add(evolver->drift, place.path, place.name, member->is_key);
	judge_by_memo(evolver, list_make1(member), parent, true);
	type->members = lappend(type->members, member->wanted);
	alter(evolver, ALTER_ADD, &place);
}

/* Two members that would share a field are left for row_plan() to refuse. */
static void
evolve_struct(Evolver *evolver, List *members, LogicalType *type, const Place *parent)
{
	int count = list_length(type->members);
	const char **folded = palloc(sizeof(char *) * count);
	bool *is_filled = palloc0(sizeof(bool) * count);
	ListCell *cell;

	for (int i = 0; i < count; i++)
		folded[i] = evolver->system->fold_name(((LogicalType *) list_nth(type->members, i))->name);

	foreach(cell, members)
	{
		Member *member = lfirst(cell);
		const char *name = evolver->system->fold_name(member->wanted->name);
		int found = 0;

		while (found < count && strcmp(folded[found], name) != 0)
			found++;
		if (found == count)
			add_field(evolver, member, type, parent);
		else
		{
			is_filled[found] = true;
			evolve_field(evolver, member, list_nth(type->members, found), parent);
		}
	}

	for (int i = 0; i < count; i++)
	{
		LogicalType *field = list_nth(type->members, i);
		Place place = enter(evolver, parent, field);

		if (is_filled[i] || !drift_was_dropped(evolver->drift, place.path))
			continue;
		if (parent->fields == NIL)
			evolver->dropped = lappend(evolver->dropped, field);
		if (!field->has_default)
			relax(evolver, field, &place);
	}
}

/* A "truncate" row is NULL in all of the source's columns. */
static void
relax_log(Evolver *evolver, const RowPlan *plan)
{
	ListCell *cell;

	for_each_from(cell, plan->columns, CHANGES_COLUMNS)
	{
		LogicalType *field = unconstify(LogicalType *, ((ValuePlan *) lfirst(cell))->type);
		Place place = enter(evolver, &(Place){0}, field);

		relax(evolver, field, &place);
	}
}

static LogicalType *
copy_type(const LogicalType *type)
{
	LogicalType *copy = palloc(sizeof(LogicalType));
	ListCell *cell;

	*copy = *type;
	copy->members = NIL;
	foreach(cell, type->members)
		copy->members = lappend(copy->members, copy_type(lfirst(cell)));
	return copy;
}

RowPlan *
evolve_plan(Sink *sink, RowSchema *schema, const LogicalType *existing, const TypeSystem *system,
			const char *target, List **alterations)
{
	Evolver evolver = {system, drift_begin(sink, target, existing == NULL)};
	LogicalType *table = existing != NULL ? copy_type(existing) : NULL;
	RowPlan *plan;

	if (table != NULL)
		evolve_struct(&evolver, columns_of(schema, system), table, &(Place){0});
	else
		judge_by_memo(&evolver, columns_of(schema, system), &(Place){0}, true);
	drift_end(evolver.drift, false);

	plan = row_plan(schema, table, system, target);
	plan->dropped = evolver.dropped;
	if (sink->mode == MODE_CHANGES)
		relax_log(&evolver, plan);
	*alterations = evolver.alterations;
	return plan;
}

void
evolve_report(const Sink *sink, const char *target, List *alterations)
{
	ListCell *cell;

	foreach(cell, alterations)
	{
		const Alteration *alteration = lfirst(cell);

		if (alteration->kind == ALTER_ADD)
			drift_report_added(sink, target, alteration->name);
	}
}

RowPlan *
evolve_plan_files(Sink *sink, RowSchema *schema, const TypeSystem *system, bool earlier_files_stay)
{
	Evolver evolver = {system, drift_begin(sink, sink->target, !earlier_files_stay)};

	judge_by_memo(&evolver, columns_of(schema, system), &(Place){0}, false);
	drift_end(evolver.drift, true);
	return row_plan(schema, NULL, system, sink->target);
}
