/*
 * proto_field.c
 *		How each column and attribute goes on the wire, and the descriptor that says so.
 */
#include "postgres.h"

#include "base/text.h"
#include "format/proto_field.h"
#include "format/proto_wire.h"

/* The numbers of google/protobuf/descriptor.proto. */
enum
{
	MESSAGE_NAME = 1,
	MESSAGE_FIELD = 2,
	MESSAGE_NESTED_TYPE = 3,

	FIELD_NAME = 1,
	FIELD_NUMBER = 3,
	FIELD_LABEL = 4,
	FIELD_TYPE = 5,
	FIELD_TYPE_NAME = 6,
	FIELD_OPTIONS = 8,
	FIELD_JSON_NAME = 10,

	OPTION_COLUMN_NAME = 454943157, /* BigQuery's extension */

	LABEL_OPTIONAL = 1,
	LABEL_REQUIRED = 2,
	LABEL_REPEATED = 3,

	TYPE_DOUBLE = 1,
	TYPE_FLOAT = 2,
	TYPE_INT64 = 3,
	TYPE_INT32 = 5,
	TYPE_BOOL = 8,
	TYPE_STRING = 9,
	TYPE_MESSAGE = 11,
	TYPE_BYTES = 12,
};

#define DIGITS "0123456789"
#define IDENTIFIER_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_" DIGITS

typedef struct Describer
{
	const ProtoDialect *dialect;
	const char *stem; /* of made-up names */
	int ntypes;
	StringInfoData types; /* all of them are nested in the root */
} Describer;

/* Fields */

static ProtoForm
form_of(const LogicalType *type, const ProtoDialect *dialect)
{
	switch (type->kind)
	{
		case LOGICAL_BOOL:
			return PROTO_FORM_BOOL;
		case LOGICAL_INT64:
		case LOGICAL_TIMESTAMP:
			return PROTO_FORM_INTEGER;
		case LOGICAL_FLOAT64:
			return type->narrow_bits != 0 ? PROTO_FORM_FLOAT : PROTO_FORM_DOUBLE;
		case LOGICAL_DECIMAL:
			return PROTO_FORM_DECIMAL;
		case LOGICAL_DATE:
			return PROTO_FORM_DAYS;
		case LOGICAL_TIME:
			return dialect->packs_civil_times ? PROTO_FORM_PACKED_TIME : PROTO_FORM_INTEGER;
		case LOGICAL_DATETIME:
			return dialect->packs_civil_times ? PROTO_FORM_PACKED_DATETIME : PROTO_FORM_INTEGER;
		case LOGICAL_LIST:
			return PROTO_FORM_LIST;
		case LOGICAL_STRUCT:
			return PROTO_FORM_MESSAGE;
		default:
			return PROTO_FORM_BYTES;
	}
}

static ProtoField
tagged_field(ProtoForm form, int number)
{
	ProtoField field = {.form = form, .number = number};
	uint32 tag = form >= PROTO_FORM_DECIMAL	 ? PROTO_BYTES(number)
				 : form == PROTO_FORM_DOUBLE ? PROTO_FIXED64(number)
				 : form == PROTO_FORM_FLOAT	 ? PROTO_FIXED32(number)
											 : PROTO_VARINT(number);

	field.tag_size = (int) (proto_put_varint(field.tag, tag) - field.tag);
	return field;
}

static int
number_in(const LogicalType *parent, const LogicalType *member)
{
	int place = 0;

	if (member->position != 0)
		return member->position;
	while (list_nth(parent->members, place) != member)
		place++;
	return place + 1;
}

static void
add_members(ProtoField *field, const LogicalType *type, List *plans, const ProtoDialect *dialect)
{
	bool is_list = field->form == PROTO_FORM_LIST;

	field->nmembers = list_length(plans);
	field->members = palloc(sizeof(ProtoField) * field->nmembers);
	for (int i = 0; i < field->nmembers; i++)
	{
		const ValuePlan *plan = list_nth(plans, i);

		if (is_list && plan->type->kind == LOGICAL_LIST)
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("%s takes no arrays of arrays, which \"%s\" holds", plan->system->service,
					   text_from_utf8(type->name)),
				errhint("Make it %s there.", plan->system->type_name(logical_type(LOGICAL_JSON))));
		field->members[i] = tagged_field(form_of(plan->type, dialect),
										 is_list ? field->number : number_in(type, plan->type));
		field->members[i].plan = plan;
		field->members[i].takes_null = value_check_null(plan) == NULL;
		if (field->members[i].form != PROTO_FORM_PACKED_DATETIME)
			field->members[i].shortcut = plan->shortcut;
		add_members(&field->members[i], plan->type, plan->members, dialect);
	}
}

ProtoField
proto_row_field(const RowPlan *plan, const ProtoDialect *dialect, int number)
{
	ProtoField row = tagged_field(PROTO_FORM_MESSAGE, number);

	add_members(&row, plan->table, plan->columns, dialect);
	return row;
}

/* The descriptor */

static int
declared_type(const ProtoField *field)
{
	switch (field->form)
	{
		case PROTO_FORM_BOOL:
			return TYPE_BOOL;
		case PROTO_FORM_DAYS:
			return TYPE_INT32;
		case PROTO_FORM_FLOAT:
			return TYPE_FLOAT;
		case PROTO_FORM_DOUBLE:
			return TYPE_DOUBLE;
		case PROTO_FORM_DECIMAL:
		case PROTO_FORM_BYTES:
			return field->plan->type->kind == LOGICAL_BYTES ? TYPE_BYTES : TYPE_STRING;
		case PROTO_FORM_MESSAGE:
			return TYPE_MESSAGE;
		default:
			return field->plan->type->narrow_bits != 0 ? TYPE_INT32 : TYPE_INT64;
	}
}

static bool
is_identifier(const char *name)
{
	return strchr(DIGITS, name[0]) == NULL && name[strspn(name, IDENTIFIER_CHARACTERS)] == '\0';
}

static bool
has_name_with_stem(const LogicalType *type, const char *stem)
{
	ListCell *cell;

	foreach(cell, type->members)
	{
		if (has_name_with_stem(lfirst(cell), stem))
			return true;
	}
	return type->name != NULL && pg_strncasecmp(type->name, stem, strlen(stem)) == 0;
}

static StringInfo describe_message(Describer *describer, const ProtoField *message,
								   const char *name);

static void
append_message(StringInfo out, int number, const StringInfoData *message)
{
	proto_append_bytes(out, number, message->data, message->len);
}

static StringInfo
describe_field(Describer *describer, const ProtoField *field)
{
	const LogicalType *type = field->plan->type;
	const ProtoField *item = field->form == PROTO_FORM_LIST ? field->members : field;
	bool is_made_up = describer->dialect->has_column_name_option && !is_identifier(type->name);
	bool is_required = describer->dialect->labels_required && type->required;
	const char *name =
		is_made_up ? psprintf("%sfield%d", describer->stem, field->number) : type->name;
	StringInfo out = makeStringInfo();

	proto_append_string(out, FIELD_NAME, name);
	proto_append_integer(out, FIELD_NUMBER, field->number);
	proto_append_integer(out, FIELD_LABEL,
						 item != field ? LABEL_REPEATED
						 : is_required ? LABEL_REQUIRED
									   : LABEL_OPTIONAL);
	proto_append_integer(out, FIELD_TYPE, declared_type(item));
	if (item->form == PROTO_FORM_MESSAGE)
	{
		char *type_name = psprintf("%sstruct%d", describer->stem, ++describer->ntypes);

		append_message(&describer->types, MESSAGE_NESTED_TYPE,
					   describe_message(describer, item, type_name));
		proto_append_string(out, FIELD_TYPE_NAME, type_name);
	}
	if (is_made_up)
	{
		StringInfo options = makeStringInfo();

		proto_append_string(options, OPTION_COLUMN_NAME, type->name);
		append_message(out, FIELD_OPTIONS, options);
	}

	/* Left to themselves, a_b and "aB" would share one, which some libraries refuse. */
	proto_append_string(out, FIELD_JSON_NAME, name);
	return out;
}

static int
compare_numbers(const ListCell *a, const ListCell *b)
{
	return ((ProtoField *) lfirst(a))->number - ((ProtoField *) lfirst(b))->number;
}

/* Fields are declared in the target's order. */
static StringInfo
describe_message(Describer *describer, const ProtoField *message, const char *name)
{
	StringInfo out = makeStringInfo();
	List *fields = NIL;
	ListCell *cell;

	for (int i = 0; i < message->nmembers; i++)
		fields = lappend(fields, &message->members[i]);
	list_sort(fields, compare_numbers);

	proto_append_string(out, MESSAGE_NAME, name);
	foreach(cell, fields)
		append_message(out, MESSAGE_FIELD, describe_field(describer, lfirst(cell)));
	return out;
}

Span
proto_descriptor(const RowPlan *plan, const ProtoDialect *dialect)
{
	ProtoField row = proto_row_field(plan, dialect, 1);
	Describer describer = {dialect, "rivet_"};
	StringInfo root;

	for (int i = 0; has_name_with_stem(plan->table, describer.stem); i++)
		describer.stem = psprintf("rivet%d_", i);
	initStringInfo(&describer.types);
	root = describe_message(&describer, &row, "Row");
	appendBinaryStringInfo(root, describer.types.data, describer.types.len);
	return (Span){root->data, root->len};
}
