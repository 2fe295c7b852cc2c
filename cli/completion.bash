# Completion for `sluice`, from its own help. In zsh, run `autoload bashcompinit && bashcompinit` and source this.
_sluice() {
  local word=${COMP_WORDS[COMP_CWORD]} choices
  if ((COMP_CWORD == 1)); then
    choices="$("${COMP_WORDS[0]}" --help | sed -n '/^Subcommands:/,/^$/s/^  \([a-z]\+\) .*/\1/p') --help --version"
  elif [[ $word == -* ]]; then
    choices=$("${COMP_WORDS[0]}" "${COMP_WORDS[1]}" --help 2>/dev/null | sed -n 's/^  \(-.,\)\?\(--[a-z0-9-]\+\).*/\2/p')
  else
    case ${COMP_WORDS[COMP_CWORD - 1]} in
      --device) choices="auto cpu gpu" ;;
      --aggregation) choices="add_n tree accumulate_n" ;;
      --optimizer) choices="sgd momentum adam adamw rmsprop adagrad" ;;
      --loss-fn) choices="softmax sigmoid mse" ;;
    esac
  fi
  # shellcheck disable=SC2207
  COMPREPLY=($(compgen -W "${choices:-}" -- "$word"))
}
complete -o default -F _sluice sluice
