# shellcheck shell=bash
# Completes the gcoll command in bash. The commands, options and values all come from the command's
# own --help.

# Prints each long option of `$1 $2`, with "=VALUES" if it has a value.
_gcoll_options() {
    "$1" "$2" --help 2>/dev/null | sed -nE 's/^  (-[[:alnum:]], )?(--[^ ]+).*/\2/p'
    echo --help
}

# Sets COMPREPLY to the words among "auto|[^]NAME|ofi[:PROVIDER]" that begin with $2.
_gcoll_values() {
    mapfile -t COMPREPLY < <(compgen -W "$(tr '|' '\n' <<<"$1" | sed -E 's/\[.*//' |
        grep -xE '[a-z-]+|[A-Z]+(_[A-Z]+)+')" -- "$2")
}

_gcoll() {
    local gcoll=${1/#\~/$HOME} current=$2 command=${COMP_WORDS[1]} options option='' names line words i

    COMPREPLY=()
    if ((COMP_CWORD == 1)) || [[ $command = help && $COMP_CWORD = 2 ]]; then
        names=$("$gcoll" --help 2>/dev/null | sed -nE 's/^  ([a-z]+) .*/\1/p')
        [[ $current != -* ]] || names='--help --version'
        mapfile -t COMPREPLY < <(compgen -W "$names" -- "$current")
        return
    fi
    options=$(_gcoll_options "$gcoll" "$command")
    # The settings also go by their names in srun.
    [[ ${COMP_LINE:0:COMP_POINT} != *' --g'* ]] ||
        options+=$'\n'$("$gcoll" "$command" --help 2>/dev/null |
            sed -nE '1,/^Settings/d; s/^  --([^ ]+).*/--gcoll-\1/p')

    # COMP_WORDS is also split at each = and :, so this splits the line itself.
    read -ra words <<<"${COMP_LINE:0:COMP_POINT}"
    [[ ${COMP_LINE:COMP_POINT-1:1} != ' ' ]] || words+=('')
    for ((i = 2; i < ${#words[@]} - 1; i++)); do
        # What follows the program of `gcoll run` is the program's own.
        [[ $command != run || ${words[i]} = -* || ${words[i - 1]} =~ ^-[^=]*$ ]] || return 0
    done
    case ${words[i]} in
    --*=*) option=${words[i]%%=*} current=${current#"$option"=} ;;
    -*)
        mapfile -t COMPREPLY < <(compgen -W "$(sed -E 's/\[?=.*/=/' <<<"$options")" -- "$current")
        [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace 2>/dev/null
        return 0
        ;;
    *) [[ ${words[i - 1]} != --* ]] || option=${words[i - 1]} ;;
    esac
    while read -r line; do
        [[ -z $option || $line != "$option="* ]] || _gcoll_values "${line#*=}" "$current"
    done <<<"$options"
}

# With no words to offer, bash offers files.
complete -o default -F _gcoll gcoll
